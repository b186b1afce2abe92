#pragma once

#include "kix/Program/Program.h"

namespace kix {

/// $KIX_PTXAS if set; else ptxas in $CUDA_HOME/bin, in PATH, or where the build found it. Throws
/// InputError.
Path findPtxas();

/// Fills in the cubin, and each launch's registers and local bytes. Throws AssemblyError if ptxas
/// fails or prints a C75 warning, which means that it serialised wgmma or ignored setmaxnreg.
void assemble(Program &program);

} // namespace kix
