"""What turns a program into results: the protocol, what back ends share, and a folder for each."""
