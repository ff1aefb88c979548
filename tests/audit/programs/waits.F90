! The twelve missing waits of waits.c, in Fortran:   waits NAME|all racy|fixed [check]
! gfortran drops the depend clause of a combined construct, so those that have one are not combined.
module cases
  use mpi
  implicit none
  integer, parameter :: n = 1024
  integer :: peer, error, wrong = 0
  logical :: fixed
  type field
#ifdef _OPENACC
    real(8), allocatable :: values(:)
#else
    real(8) :: values(n)  ! gfortran 12 cannot map a component that is a pointer
#endif
  end type
contains
  subroutine swap(from, to)
    real(8) :: from(n), to(n)
    call MPI_Sendrecv(from, n, MPI_REAL8, peer, 0, to, n, MPI_REAL8, peer, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE, error)
  end subroutine

  subroutine swap_on_device(from, to)
    real(8), target :: from(n), to(n)
    !$acc host_data use_device(from, to)
    !$omp target data use_device_addr(from, to)
    call swap(from, to)
    !$omp end target data
    !$acc end host_data
  end subroutine

  subroutine fill(a, value)
    real(8) :: a(n)
    integer, value :: value
    integer :: i
    !$acc parallel loop present(a)
    !$omp target teams distribute parallel do
    do i = 1, n
      a(i) = value
    end do
  end subroutine

  subroutine wait_for_all()
    !$acc wait
    !$omp taskwait
  end subroutine

  subroutine expect_on_device(a, value)
    real(8) :: a(n)
    integer :: value
    call wait_for_all()
    !$acc update self(a)
    !$omp target update from(a)
    if (a(1) /= value) wrong = wrong + 1
  end subroutine

  subroutine kernel_then_send(a, b, step)
    real(8) :: a(n), b(n)
    integer :: step, i
    !$acc parallel loop present(a) async(1)  ! earlier
    !$omp target teams distribute parallel do nowait  ! earlier
    do i = 1, n
      a(i) = step
    end do
    if (fixed) then
      !$acc wait(1)
      !$omp taskwait
    end if
    call swap_on_device(a, b)  ! later
    call expect_on_device(b, step)
  end subroutine

  subroutine wrong_wait(a, b, step)
    real(8) :: a(n), b(n)
    integer :: step, i
    !$acc parallel loop present(a) async(1)  ! earlier
    !$omp target nowait depend(out: a)  ! earlier
    !$omp teams distribute parallel do
    do i = 1, n
      a(i) = step
    end do
    !$omp end target
    if (fixed) then
      !$acc wait(1)
      !$omp taskwait depend(in: a)
    else
      !$acc wait(2)
      !$omp taskwait depend(in: b)
    end if
    call swap_on_device(a, b)  ! later
    call expect_on_device(b, step)
  end subroutine

  subroutine receive_under_kernel(a, b, step)
    real(8) :: a(n), b(n)
    real(8), save :: other(n)
    integer :: step, i
    !$acc enter data create(other)
    !$omp target enter data map(alloc: other)
    call fill(other, -step)
    call fill(a, step)
    !$acc parallel loop present(a, b) async(1)  ! earlier
    !$omp target teams distribute parallel do nowait  ! earlier
    do i = 1, n
      b(i) = a(i)
    end do
    if (fixed) call wait_for_all()
    call swap_on_device(other, a)  ! later
    call expect_on_device(b, step)
    !$acc exit data delete(other)
    !$omp target exit data map(delete: other)
  end subroutine

  subroutine update_then_send(a, b, step)
    real(8) :: a(n), b(n)
    integer :: step
    call fill(a, step)
    !$acc update self(a) async  ! earlier
    !$omp target update from(a) nowait  ! earlier
    if (fixed) call wait_for_all()
    call swap(a, b)  ! later
    if (b(1) /= step) wrong = wrong + 1
  end subroutine

  subroutine update_then_read(a, step)
    real(8) :: a(n)
    integer :: step
    call fill(a, step)
    !$acc update self(a) async(1)  ! earlier
    !$omp target update from(a) nowait  ! earlier
    if (fixed) call wait_for_all()
    wrong = wrong + count(a /= step)  ! later
  end subroutine

  subroutine update_then_write(a, step)
    real(8) :: a(n)
    integer :: step
    a = step
    !$acc update device(a) async(1)  ! earlier
    !$omp target update to(a) nowait  ! earlier
    if (fixed) call wait_for_all()
    a = -step  ! later
    call wait_for_all()
  end subroutine

  subroutine kernel_then_update(a, step)
    real(8) :: a(n)
    integer :: step, i
    !$acc parallel loop present(a) async(1)  ! earlier
    !$omp target nowait depend(out: a)  ! earlier
    !$omp teams distribute parallel do
    do i = 1, n
      a(i) = step
    end do
    !$omp end target
    if (fixed) then
      !$acc update self(a) wait(1) async(2)
      !$omp target update from(a) nowait depend(in: a)
    else
      !$acc update self(a) async(2)  ! later
      !$omp target update from(a) nowait  ! later
    end if
    call wait_for_all()
    if (a(1) /= step) wrong = wrong + 1
  end subroutine

  subroutine wait_that_does_not(a, b, step)
    real(8) :: a(n), b(n)
    integer :: step, i
    !$acc parallel loop present(a) async(1)  ! earlier
    !$omp target nowait depend(out: a)  ! earlier
    !$omp teams distribute parallel do
    do i = 1, n
      a(i) = step
    end do
    !$omp end target
    !$acc wait(1) async(2)
    !$omp taskgroup
    if (fixed) then
      !$acc wait(2)
      !$omp target update to(b(1:1)) nowait depend(in: a)
    else
      !$omp target update to(b(1:1)) nowait depend(in: b)
    end if
    !$omp end taskgroup
    call swap_on_device(a, b)  ! later
    call expect_on_device(b, step)
  end subroutine

  subroutine receive_then_update(a, b, step)
    real(8) :: a(n), b(n)
    integer :: step, request
    b = step
    call MPI_Irecv(a, n, MPI_REAL8, peer, 0, MPI_COMM_WORLD, request, error)  ! earlier
    call MPI_Send(b, n, MPI_REAL8, peer, 0, MPI_COMM_WORLD, error)
    if (fixed) call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    !$acc update device(a)  ! later
    !$omp target update to(a)  ! later
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  end subroutine

  subroutine sum_then_reduce(a, step)
    real(8) :: a(n), total
    real(8), save :: own
    integer :: step, i
    call fill(a, step)
    own = 0
    !$acc parallel loop present(a) reduction(+: own) copy(own) async(1)  ! earlier
    !$omp target teams distribute parallel do reduction(+: own) map(tofrom: own) nowait  ! earlier
    do i = 1, n
      own = own + a(i)
    end do
    if (fixed) call wait_for_all()
    call MPI_Allreduce(own, total, 1, MPI_REAL8, MPI_MAX, MPI_COMM_WORLD, error)  ! later
    if (total /= n * step) wrong = wrong + 1
  end subroutine

  subroutine kernel_then_exit(step)
    real(8), save :: out(n)
    integer :: step, i
    !$acc enter data create(out)
    !$omp target enter data map(alloc: out)
    !$acc parallel loop present(out) async(1)  ! earlier
    !$omp target teams distribute parallel do nowait  ! earlier
    do i = 1, n
      out(i) = step
    end do
    if (fixed) call wait_for_all()
    !$acc exit data copyout(out)  ! later
    !$omp target exit data map(from: out)  ! later
    call wait_for_all()
    if (out(1) /= step) wrong = wrong + 1
  end subroutine

  subroutine member_then_send(b, step)
    real(8) :: b(n)
    type(field), save :: it
    integer :: step, i
#ifdef _OPENACC
    if (.not. allocated(it%values)) allocate(it%values(n), source=0d0)
#endif
    !$acc enter data copyin(it)
    !$acc enter data copyin(it%values)
    !$omp target enter data map(to: it)
    !$acc parallel loop present(it) async(1)  ! earlier
    !$omp target teams distribute parallel do nowait  ! earlier
    do i = 1, n
      it%values(i) = step
    end do
    if (fixed) call wait_for_all()
    call swap_on_device(it%values, b)  ! later
    call expect_on_device(b, step)
  end subroutine
end module

program waits
  use cases
  implicit none
  character(32) :: name, form
  real(8), allocatable :: a(:), b(:)
  integer :: rank, ranks, step = 0, k
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  peer = mod(rank + 1, ranks)
  call get_command_argument(1, name)
  call get_command_argument(2, form)
  fixed = form == 'fixed'
  allocate(a(n), b(n), source=0d0)
  !$acc data copy(a, b)
  !$omp target data map(tofrom: a, b)
  do k = 1, 4
    if (begins('kernel_then_send')) call kernel_then_send(a, b, step)
    if (begins('wrong_wait')) call wrong_wait(a, b, step)
    if (begins('receive_under_kernel')) call receive_under_kernel(a, b, step)
    if (begins('update_then_send')) call update_then_send(a, b, step)
    if (begins('update_then_read')) call update_then_read(a, step)
    if (begins('update_then_write')) call update_then_write(a, step)
    if (begins('kernel_then_update')) call kernel_then_update(a, step)
    if (begins('wait_that_does_not')) call wait_that_does_not(a, b, step)
    if (begins('receive_then_update')) call receive_then_update(a, b, step)
    if (begins('sum_then_reduce')) call sum_then_reduce(a, step)
    if (begins('kernel_then_exit')) call kernel_then_exit(step)
    if (begins('member_then_send')) call member_then_send(b, step)
  end do
  call wait_for_all()
  !$omp end target data
  !$acc end data
  print '(i0, a, i0, a)', step, ' steps, ', wrong, ' wrong'
  call MPI_Finalize(error)
  if (command_argument_count() > 2 .and. wrong > 0) stop 1
contains
  logical function begins(each)
    character(*) :: each
    begins = name == 'all' .or. name == each
    if (.not. begins) return
    call wait_for_all()
    call MPI_Barrier(MPI_COMM_WORLD, error)
    step = step + 1
  end function
end program
