// The child's side of a Worker. It stands above the runtime, the check and the baselines.
#pragma once

namespace kix {

/// Answers requests on `socket` until the parent hangs up or the device is lost. Returns the
/// process's exit status, or exits at once if the parent dies in the middle of a request.
int serve(int socket);

} // namespace kix
