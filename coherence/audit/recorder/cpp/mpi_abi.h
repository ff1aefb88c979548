// The ABIs of MPICH and of Open MPI. Which one is in use is detected at the first call.
#pragma once
#include "call.h"

namespace recorder {

// An int in MPICH, a pointer in Open MPI. A register holds either.
using Handle = Word;

struct Mpi {
  bool open_mpi = find_symbol("ompi_mpi_comm_world"), known = open_mpi || is_mpich();
  using Status = std::array<int64_t, 8>;  // with room for either

  size_t handle_size = open_mpi ? sizeof(Word) : sizeof(int);
  Word in_place = open_mpi ? 1 : -1, no_status = open_mpi ? 0 : 1;
  int no_process = open_mpi ? -2 : -1, any_source = open_mpi ? -1 : -2;
  int cartesian = open_mpi ? 1 : 2, graph = open_mpi ? 2 : 1;
  Handle world = constant("ompi_mpi_comm_world", 0x44000000);
  Handle self = constant("ompi_mpi_comm_self", 0x44000001);
  Handle null_comm = constant("ompi_mpi_comm_null", 0x04000000);
  Handle null_type = constant("ompi_mpi_datatype_null", 0x0c000000);
  Handle byte = constant("ompi_mpi_byte", 0x4c00010d);
  Handle no_op = constant("ompi_mpi_op_no_op", 0x5800000e);

  Symbol<int, Handle, int*> size{"PMPI_Comm_size"}, rank{"PMPI_Comm_rank"};
  Symbol<int, Handle, int*> is_inter{"PMPI_Comm_test_inter"}, remote_size{"PMPI_Comm_remote_size"};
  Symbol<int, Handle, int*> topology{"PMPI_Topo_test"}, dimensions{"PMPI_Cartdim_get"};
  Symbol<int, Handle, int, int, int*, int*> shift{"PMPI_Cart_shift"};
  Symbol<int, Handle, int, int*> graph_degree{"PMPI_Graph_neighbors_count"};
  Symbol<int, Handle, int*, int*, int*> degrees{"PMPI_Dist_graph_neighbors_count"};
  Symbol<int, Handle, int64_t*> type_size{"PMPI_Type_size_x"};
  Symbol<int, Handle, int64_t*, int64_t*> extent{"PMPI_Type_get_extent_x"};
  Symbol<int, Handle, int64_t*, int64_t*> true_extent{"PMPI_Type_get_true_extent_x"};
  Symbol<int, const void*, int, int*, Word, int, Handle, Handle> unpack{"PMPI_Unpack"};
  Symbol<int, Word, Handle, int64_t*> elements{"PMPI_Get_elements_x"};
  Symbol<int, int, int, Handle, int*, Word> probe{"PMPI_Iprobe"};
  Symbol<int, Handle, int*, Status*> request_status{"PMPI_Request_get_status"};

  // MPI makes progress only inside its calls.
  void make_progress() const {
    constexpr int ANY_TAG = -1;
    int found = 0;
    probe(any_source, ANY_TAG, world, &found, no_status);
  }

  Handle clean(Handle given) const { return open_mpi ? given : uint32_t(given); }

  Handle at(const void* handles, size_t index = 0) const {
    return open_mpi ? ((const Handle*)handles)[index] : ((const uint32_t*)handles)[index];
  }

  // For each block of a neighbourhood collective: whether a rank is there.
  std::vector<bool> neighbours(Handle comm, bool sending) const {
    int kind = 0, in = 0, out = 0, other = 0;
    topology(comm, &kind);
    std::vector<bool> present;
    if (kind == cartesian) {
      dimensions(comm, &other);
      for (int axis = 0; axis < other; axis++) {
        shift(comm, axis, 1, &in, &out);
        present.insert(present.end(), {in != no_process, out != no_process});
      }
      return present;
    }
    constexpr int DISTRIBUTED_GRAPH = 3;
    if (kind == graph) {
      rank(comm, &other);
      graph_degree(comm, other, &in);
      out = in;
    }
    if (kind == DISTRIBUTED_GRAPH) degrees(comm, &in, &out, &other);
    return std::vector<bool>(sending ? out : in, true);
  }

 private:
  // A C program holds its own copy of each of Open MPI's constants that it names.
  Handle constant(const char* name, Handle in_mpich) const {
    if (!open_mpi) return in_mpich;
    void* global = real_dlsym()(RTLD_DEFAULT, name);
    return Handle(global ? global : find_symbol(name));
  }

  // The standard ABI of MPI 5 is a third interface, whichever library is behind it.
  static bool is_mpich() {
    Symbol<int, char*, int*> version("PMPI_Get_library_version");
    std::string text(1 << 14, 0);
    int length = 0;
    if (version) version(text.data(), &length);
    text.resize(strlen(text.c_str()));
    Module* owner = module_of(Word(find_symbol("PMPI_Get_library_version")));
    bool family = false;
    for (Text name : {"MPICH", "MVAPICH", "Intel(R) MPI"}) family |= contains(text, name);
    if (family && owner && !contains(owner->name, "mpi_abi")) return true;
    record("unknown_mpi", (owner ? owner->name + ": " : "") + text.substr(0, text.find('\n')));
    return false;
  }
};

// Not every launcher tells the size of the job, without which a lost rank would not show.
inline void mpi_started() {
  Mpi& mpi = the<Mpi>();
  Settings& settings = the<Settings>();
  int rank = 0, size = 0;
  mpi.rank(mpi.world, &rank);
  mpi.size(mpi.world, &size);
  if (size > settings.job_size.value_or(0)) {
    settings.rank = rank;
    settings.job_size = size;
  }
  start_trace(NO_API);
  for (const char* name : {"MPI_Abort", "PMPI_Abort"}) wrapped(name)->real();  // see endings.h
}

// Converts large counts to int. mpi4py calls a large-count function whenever its symbol exists, and
// the recorder's always does. If the library lacks it, the wrapper calls the int form.
class IntCounts {
 public:
  enum Length { RANKS, SOURCES, DESTINATIONS };

  const int* operator()(const int64_t* numbers, Handle comm, Length length) {
    if (!numbers) return nullptr;
    Mpi& mpi = the<Mpi>();
    int count = 0, inter = 0;
    mpi.is_inter(comm, &inter);
    (inter ? mpi.remote_size : mpi.size)(comm, &count);
    if (length != RANKS) count = mpi.neighbours(comm, length == DESTINATIONS).size();
    std::vector<int> narrow(count);
    for (int n = 0; n < count; n++) narrow[n] = (*this)(numbers[n]);
    if (!outlives_call) return arrays.emplace_back(std::move(narrow)).data();
    Lock lock;
    return the<std::set<std::vector<int>>>().insert(narrow).first->data();
  }

  // A count that does not fit becomes -1, which MPI rejects.
  int operator()(int64_t number) { return number == int(number) ? number : -1; }

  // For MPI_Pack's position, which the call updates.
  int* in_and_out(int64_t* given) {
    wide_position = given;
    position = (*this)(*given);
    return &position;
  }

  ~IntCounts() {
    if (wide_position) *wide_position = position;
  }

  bool outlives_call;
  int64_t* wide_position = nullptr;
  int position = 0;
  std::vector<std::vector<int>> arrays = {};
};

}  // namespace recorder
