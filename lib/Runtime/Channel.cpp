#include "kix/Runtime/Channel.h"

#include "kix/Support/Folder.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

namespace kix {
namespace {

void writeWorkload(const Workload &workload, const Path &folder, Json &document) {
  writeGraph(workload.graph, folder / "graph.json");
  document["precision"] = nameOf(workload.precision);
}

Workload readWorkload(const Json &document, const Path &folder) {
  return {readGraph(pathInside(folder, "graph.json")),
          parsePrecision(document.at("precision").get<std::string>())};
}

} // namespace

Channel::~Channel() { close(socket); }

void Channel::send(const Json &message) {
  std::string line = message.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    ssize_t sent = ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR)
      return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::optional<Json> Channel::receive(double seconds) {
  while (true) {
    if (size_t end = received.find('\n'); end != std::string::npos) {
      Json message = parseJson(std::string_view(received).substr(0, end), "kix-run's channel");
      received.erase(0, end + 1);
      return message;
    }
    if (ended)
      return std::nullopt;
    pollfd watched{socket, POLLIN, 0};
    if (poll(&watched, 1, seconds < 0 ? -1 : static_cast<int>(std::ceil(seconds * 1e3))) <= 0)
      return std::nullopt;
    std::array<char, 1 << 16> chunk;
    ssize_t count = read(socket, chunk.data(), chunk.size());
    if (count > 0)
      received.append(chunk.data(), count);
    else if (count == 0 || errno != EINTR)
      ended = true;
  }
}

void Channel::waitForHangUp() const {
  pollfd watched{socket, POLLRDHUP, 0};
  while (poll(&watched, 1, -1) <= 0)
    continue;
}

Json gpuToJson(const Gpu &gpu) {
  return {{"name", gpu.name},
          {"sms", gpu.sms},
          {"cluster_groups", gpu.clusterGroups},
          {"shared_bytes", gpu.sharedBytesPerCta},
          {"l2_bytes", gpu.l2Bytes}};
}

Gpu gpuFromJson(const Json &document) {
  Gpu gpu = findGpu(document.at("name"));
  document.at("sms").get_to(gpu.sms);
  document.at("cluster_groups").get_to(gpu.clusterGroups);
  document.at("shared_bytes").get_to(gpu.sharedBytesPerCta);
  document.at("l2_bytes").get_to(gpu.l2Bytes);
  const Gpu &whole = findGpu(gpu.name);
  auto isPart = [](int64_t part, int64_t all) { return part >= 1 && part <= all; };
  if (!isPart(gpu.sms, whole.sms) || std::ssize(gpu.clusterGroups) > whole.sms ||
      !std::ranges::all_of(gpu.clusterGroups, [&](int sms) { return isPart(sms, whole.sms); }) ||
      !isPart(gpu.sharedBytesPerCta, whole.sharedBytesPerCta) ||
      !isPart(gpu.l2Bytes, whole.l2Bytes))
    throw InputError("'gpu' is not part of an ", gpu.name, ": ", document.dump().substr(0, 200));
  return gpu;
}

Json writeRequest(const CheckRequest &request, const Path &folder) {
  Json document = {{"options", request.options},
                   {"baseline", request.baseline},
                   {"against_eager", request.againstEager}};
  for (const auto &[port, bytes] : request.example) {
    document["example"].push_back(port);
    writeFile(folder / concat("example-", document["example"].size()), bytes);
  }
  writeWorkload(request.workload, folder, document);
  if (!request.baseline)
    writeCase(request.program, folder / "case");
  if (request.gpu)
    document["gpu"] = gpuToJson(*request.gpu);
  return document;
}

CheckRequest readCheckRequest(const Json &document, const Path &folder) {
  CheckRequest request{.workload = readWorkload(document, folder),
                       .options = document.at("options"),
                       .baseline = document.at("baseline"),
                       .againstEager = document.value("against_eager", false)};
  if (!request.options.is_object())
    throw InputError("a check's 'options' must be an object");
  int number = 0;
  for (const Json &port : document.value("example", Json::array()))
    request.example[port] = readFile(pathInside(folder, concat("example-", ++number)));
  if (!request.baseline)
    request.program = readCase(pathInside(folder, "case"));
  if (document.contains("gpu"))
    request.gpu = gpuFromJson(document["gpu"]);
  return request;
}

Json writeRequest(const TimeRequest &request, const Path &folder) {
  Json document = {{"programs", request.programs.size()},
                   {"baselines", request.baselines},
                   {"protocol", toJson(request.protocol)},
                   {"flops", request.work.flops},
                   {"bytes", request.work.bytes}};
  if (request.workload)
    writeWorkload(*request.workload, folder, document);
  for (size_t index = 0; index < request.programs.size(); ++index)
    writeCase(request.programs[index], folder / std::to_string(index));
  return document;
}

TimeRequest readTimeRequest(const Json &document, const Path &folder) {
  TimeRequest request{.baselines = document.at("baselines"),
                      .protocol = protocolFromJson(document.at("protocol")),
                      .work = {document.at("flops"), document.at("bytes")}};
  if (document.contains("precision"))
    request.workload = readWorkload(document, folder);
  for (size_t index = 0; index < document.at("programs").get<size_t>(); ++index)
    request.programs.push_back(readCase(folder / std::to_string(index)));
  return request;
}

} // namespace kix
