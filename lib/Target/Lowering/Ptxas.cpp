#include "kix/Target/Ptxas.h"

#include "kix/Support/Process.h"
#include "kix/Target/Compiler.h"

#include "llvm/Support/Regex.h"

#include <unistd.h>

namespace kix {
namespace {

bool isExecutable(const Path &path) {
  return access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path);
}

/// Where an installed kix may have CUDA's tools: its own copy, or NVIDIA's wheels beside it.
std::vector<Path> installedToolkits() {
  std::error_code absent;
  Path prefix = std::filesystem::read_symlink("/proc/self/exe", absent).parent_path().parent_path();
  std::vector<Path> roots{prefix / "libexec/kix/cuda"};
  for (const auto &entry : std::filesystem::directory_iterator(prefix / "lib", absent))
    if (entry.path().filename().string().starts_with("python3"))
      roots.push_back(entry.path() / "site-packages/nvidia/cu13");
  return roots;
}

struct Allotment {
  int registers = 0;
  int localBytes = 0;
  bool serialized = false;
};

/// A C75 warning that costs only time. The others, such as an ignored `setmaxnreg`, can hang a
/// kernel.
bool isAboutWaits(llvm::StringRef line) {
  return line.contains("(C75") && (line.contains("are serialized") || line.contains("is injected"));
}

std::map<std::string, Allotment> parseReport(llvm::StringRef report) {
  const llvm::Regex entry("Compiling entry function '([^']+)'");
  const llvm::Regex frame("([0-9]+) bytes stack frame");
  const llvm::Regex used("Used ([0-9]+) registers");
  const llvm::Regex function("function '([^']+)'");
  std::map<std::string, Allotment> kernels;
  std::string name;
  for (llvm::StringRef line : llvm::split(report, '\n')) {
    llvm::SmallVector<llvm::StringRef> groups;
    if (isAboutWaits(line) && function.match(line, &groups))
      kernels[groups[1].str()].serialized = true;
    else if (entry.match(line, &groups))
      name = groups[1];
    else if (frame.match(line, &groups))
      kernels[name].localBytes = std::max(kernels[name].localBytes, std::stoi(groups[1].str()));
    else if (used.match(line, &groups))
      kernels[name].registers = std::stoi(groups[1].str());
  }
  return kernels;
}

/// The report without its routine lines.
std::string complaintsIn(llvm::StringRef report) {
  std::string complaints;
  for (llvm::StringRef line : llvm::split(report, '\n'))
    if (line.contains("(C75") || (line.starts_with("ptxas") && !line.starts_with("ptxas info")))
      complaints += "\n  " + line.str();
  return complaints;
}

} // namespace

Path findPtxas() {
  if (const char *chosen = std::getenv("KIX_PTXAS")) {
    if (!isExecutable(chosen))
      throw InputError("no ptxas: KIX_PTXAS names ", chosen, ", which is not an executable file");
    return chosen;
  }
  if (const char *home = std::getenv("CUDA_HOME"); home && isExecutable(Path(home) / "bin/ptxas"))
    return Path(home) / "bin/ptxas";
  if (std::optional<Path> found = findProgram("ptxas"))
    return *found;
  for (const Path &root : installedToolkits())
    if (isExecutable(root / "bin/ptxas"))
      return root / "bin/ptxas";
  if (isExecutable(KIX_BUILD_PTXAS))
    return KIX_BUILD_PTXAS;
  throw InputError("no ptxas in $CUDA_HOME/bin, in PATH or at " KIX_BUILD_PTXAS
                   ": install the CUDA toolkit, or set KIX_PTXAS");
}

Path findLibdevice() {
  if (const char *chosen = std::getenv("KIX_LIBDEVICE"))
    return chosen;
  std::error_code absent;
  if (std::filesystem::exists(KIX_BUILD_LIBDEVICE, absent))
    return KIX_BUILD_LIBDEVICE;
  std::vector<Path> roots = installedToolkits();
  if (const char *home = std::getenv("CUDA_HOME"))
    roots.insert(roots.begin(), home);
  if (std::optional<Path> ptxas = findProgram("ptxas"))
    roots.push_back(std::filesystem::weakly_canonical(*ptxas, absent).parent_path().parent_path());
  for (const Path &root : roots)
    if (Path file = root / "nvvm/libdevice/libdevice.10.bc"; std::filesystem::exists(file, absent))
      return file;
  return KIX_BUILD_LIBDEVICE;
}

void assemble(Program &program) {
  Path ptxas = findPtxas();
  TemporaryFolder folder;
  writeFile(folder / "kernel.ptx", program.ptx);
  ProcessResult run = runProcess(
      {ptxas, "-arch=sm_90a", "-v", folder / "kernel.ptx", "-o", folder / "kernel.cubin"});
  if (!run.succeeded())
    throw AssemblyError(ptxas.string(), " failed:", complaintsIn(run.errors));
  if (llvm::any_of(llvm::split(run.errors, '\n'), [](llvm::StringRef line) {
        return line.contains("(C75") && !isAboutWaits(line);
      }))
    throw AssemblyError("ptxas could not keep the kernel's structure:", complaintsIn(run.errors));

  program.cubin = readFile(folder / "kernel.cubin");
  std::map<std::string, Allotment> kernels = parseReport(run.errors);
  for (Launch &launch : program.launches) {
    launch.registers = kernels[launch.kernel].registers;
    launch.localBytes = kernels[launch.kernel].localBytes;
    launch.wgmmaSerialized = kernels[launch.kernel].serialized;
  }
}

} // namespace kix
