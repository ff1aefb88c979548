! gfortran drops the depend clause of a combined construct:   combined with|without STEPS
program combined
  implicit none
  real(8) :: a(1024)
  character(16) :: form, word
  integer :: i, step, steps
  call get_command_argument(1, form)
  call get_command_argument(2, word)
  read(word, *) steps
  a = 0
  !$omp target enter data map(to: a)
  do step = 1, steps
    if (form == 'with') then
      !$omp target teams distribute parallel do simd &
      !$omp   nowait DEPEND (inout: a)
      do i = 1, 1024
        a(i) = step
      end do
    else
      !$omp target teams distribute parallel do simd nowait  ! it has no depend(inout: a)
      do i = 1, 1024
        a(i) = -step
      end do
    end if
    !$omp target update from(a) nowait depend(inout: a)
  end do
  !$omp taskwait
end program
