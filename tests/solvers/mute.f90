! Prints a bad step to stdout, or to the file named, and never flushes.
program mute
  character(64) :: path
  integer :: unit = 6
  if (command_argument_count() > 0) then
    call get_command_argument(1, path)
    open (newunit=unit, file=path)
  end if
  write (unit, '(A, I2, A, ES8.1)') 'step', 1, ' res', 1d0
  write (unit, '(A, I2, A, ES8.1)') 'step', 2, ' res', 1d100
  call sleep(600)
end program
