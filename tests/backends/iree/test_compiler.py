from opspec.backends.iree.diagnostics import CompilerRejection

STACK_DUMP = """Stack dump:
0.	Program arguments: iree-compile -
 #0 0x00007f55f6f747fb llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) Signals.cpp:0:0
 #1 0x00007f55f6f71a5e llvm::sys::RunSignalHandlers() Signals.cpp:0:0
 #2 0x00007f55f6f75200 SignalHandler(int, siginfo_t*, void*) Signals.cpp:0:0
 #3 0x00007f55f125a050 (/lib/x86_64-linux-gnu/libc.so.6+0x3c050)
 #4 0x00007f55f6bce3a5 mlir::RewriterBase::replaceOp(mlir::Operation*) Rewrite.cpp:0:0
"""


def test_a_crash_is_told_by_its_first_frame_in_the_compiler():
    assert CompilerRejection(-11, STACK_DUMP).message.splitlines() == [
        "iree-compile was killed by SIGSEGV",
        "mlir::RewriterBase::replaceOp(mlir::Operation*) Rewrite.cpp:0:0",
    ]
