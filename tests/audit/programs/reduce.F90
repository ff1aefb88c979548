! A memset, then a reduction in place:   reduce racy|correct
! Build with -DMPIF_H, -DUSE_MPI or -DUSE_MPI_F08. It exits with 1 if the sum is wrong.
program reduce
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: output_unit
#if defined(USE_MPI_F08)
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(2)
#elif defined(USE_MPI)
  use mpi
  implicit none
  integer :: requests(2)
#elif defined(MPIF_H)
  implicit none
  include "mpif.h"
  integer :: requests(2)
#else
#error "define MPIF_H, USE_MPI or USE_MPI_F08"
#endif

  interface
    integer(c_int) function hipMalloc(memory, size) bind(c, name="hipMalloc")
      import
      type(c_ptr) :: memory
      integer(c_size_t), value :: size
    end function
    integer(c_int) function hipStreamCreate(stream) bind(c, name="hipStreamCreate")
      import
      type(c_ptr) :: stream
    end function
    integer(c_int) function hipMemsetAsync(dst, byte, size, stream) bind(c, name="hipMemsetAsync")
      import
      type(c_ptr), value :: dst, stream
      integer(c_int), value :: byte
      integer(c_size_t), value :: size
    end function
    integer(c_int) function hipStreamSynchronize(stream) bind(c, name="hipStreamSynchronize")
      import
      type(c_ptr), value :: stream
    end function
    integer(c_int) function usleep(microseconds) bind(c)
      import
      integer(c_int), value :: microseconds
    end function
  end interface

  integer, parameter :: n = 16, ones = int(z"01010101")
  integer(c_size_t), parameter :: bytes = 4 * n
  integer, pointer, contiguous :: sums(:), passed(:)
  type(c_ptr) :: sums_memory, passed_memory, stream
  character(16) :: mode
  integer :: rank, ranks, before, after, error
  logical :: right

  call get_command_argument(1, mode)
  if (mode /= "racy" .and. mode /= "correct") error stop "usage: reduce racy|correct"
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call ok(hipStreamCreate(stream))
  call ok(hipMalloc(sums_memory, bytes))
  call ok(hipMalloc(passed_memory, bytes))
  call c_f_pointer(sums_memory, sums, [n])
  call c_f_pointer(passed_memory, passed, [n])

  call ok(hipMemsetAsync(sums_memory, 1, bytes, stream))  ! EARLIER
  error = usleep(2000)  ! orders nothing, but lets the racy mode pass most of the time
  if (mode == "correct") call ok(hipStreamSynchronize(stream))
  call MPI_Allreduce(MPI_IN_PLACE, sums, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)  ! LATER
  call ok(hipStreamSynchronize(stream))

  ! Ordered in both modes. Only MPI_Waitall puts the memsets after the messages.
  before = modulo(rank - 1, ranks)
  after = modulo(rank + 1, ranks)
  call MPI_Irecv(passed, n, MPI_INTEGER, before, 0, MPI_COMM_WORLD, requests(1), error)
  call MPI_Isend(sums, n, MPI_INTEGER, after, 0, MPI_COMM_WORLD, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  right = all(passed == ranks * ones)
  call ok(hipMemsetAsync(sums_memory, 0, bytes, stream))
  call ok(hipMemsetAsync(passed_memory, 0, bytes, stream))
  call ok(hipStreamSynchronize(stream))

  if (rank == 0) print "(a)", merge("right", "wrong", right)
  flush (output_unit)
  call MPI_Finalize(error)
  if (.not. right) stop 1

contains

  subroutine ok(status)
    integer(c_int), intent(in) :: status
    if (status /= 0) error stop 3
  end subroutine

end program
