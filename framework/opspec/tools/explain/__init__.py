"""Where in a compiler a failure arises: IREE's pass, an optimizer or Inductor's subsystem."""
