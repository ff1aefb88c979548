! What Cray's compiler would make of each directive, over a mock of its runtime:
!   cray kernel|update|plain_update racy|fixed
program cray
  use iso_c_binding
  use mpi
  implicit none
  interface
    subroutine acc_wait(queue) bind(c)
      integer, value :: queue
    end subroutine
    subroutine cray_acc_create(host, bytes) bind(c)
      real(8) :: host(*)
      integer, value :: bytes
    end subroutine
    subroutine cray_acc_fill(host, count, number, queue) bind(c)
      real(8) :: host(*)
      integer, value :: count, queue
      real(8), value :: number
    end subroutine
    subroutine cray_acc_update_self(host, bytes, queue) bind(c)
      real(8) :: host(*)
      integer, value :: bytes, queue
    end subroutine
    type(c_ptr) function cray_acc_use_device(host) bind(c)
      import
      real(8) :: host(*)
    end function
  end interface
  integer, parameter :: n = 512
  real(8), target :: a(n), total(n)
  real(8), pointer :: sent(:)
  character(16) :: what, form
  integer :: step, error
  call MPI_Init(error)
  call get_command_argument(1, what)
  call get_command_argument(2, form)
  call cray_acc_create(a, 8 * n)
  sent => a
  if (what == 'kernel') call c_f_pointer(cray_acc_use_device(a), sent, [n])
  do step = 1, 4
    call cray_acc_fill(a, n, dble(step), 1)  ! acc parallel loop async(1)
    if (what == 'update') call cray_acc_update_self(a, 8 * n, 1)  ! acc update self(a) async(1)
    if (form == 'fixed') call acc_wait(1)
    if (what == 'plain_update') call cray_acc_update_self(a, 8 * n, -1)  ! acc update self(a)
    call MPI_Allreduce(sent, total, n, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD, error)  ! reduce
    call acc_wait(1)
  end do
  call MPI_Finalize(error)
end program
