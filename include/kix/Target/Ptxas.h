#pragma once

#include "kix/Program/Program.h"

namespace kix {

/// $KIX_PTXAS if set; else ptxas in $CUDA_HOME/bin, in PATH, with the installed kix, or where the
/// build found it. Throws InputError.
Path findPtxas();

/// $KIX_LIBDEVICE if set; else where the build found it, or in one of ptxas's places. It may be
/// absent.
Path findLibdevice();

/// Fills in the cubin, and what ptxas reports of each launch. Throws AssemblyError if ptxas fails,
/// or prints a C75 warning of more than waits, such as that it ignored setmaxnreg.
void assemble(Program &program);

} // namespace kix
