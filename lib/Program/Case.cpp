// A program on disk: kernel.ptx, case.json and raw buffer files.
#include "kix/Program/Program.h"
#include "kix/Support/Error.h"
#include "kix/Support/Folder.h"
#include "kix/Support/Limits.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

namespace kix {
namespace {

constexpr int64_t kLargestCubin = int64_t{256} << 20;

/// A value of case.json, with its place for messages.
class Field {
public:
  Field(const Json &value, std::string place) : value(value), place(std::move(place)) {}

  [[noreturn]] void fail(const std::string &problem) const {
    throw InputError(place.empty() ? "the document" : place, " ", problem);
  }

  const Json &object() const { return expect(value.is_object(), "an object"); }
  bool boolean() const { return expect(value.is_boolean(), "true or false").get<bool>(); }
  std::string text() const { return expect(value.is_string(), "a string").get<std::string>(); }

  std::optional<Field> find(const std::string &key) const {
    auto found = object().find(key);
    if (found == value.end() || found->is_null())
      return std::nullopt;
    return Field(*found, place.empty() ? key : place + "." + key);
  }

  Field operator[](const std::string &key) const {
    if (std::optional<Field> field = find(key))
      return *field;
    fail("lacks '" + key + "'");
  }

  template <typename Integer = int64_t>
  Integer integer() const {
    using Limits = std::numeric_limits<Integer>;
    bool fits = value.is_number_unsigned()
                    ? std::in_range<Integer>(value.get<uint64_t>())
                    : value.is_number_integer() && std::in_range<Integer>(value.get<int64_t>());
    if (!fits)
      expect(false, concat("an integer from ", +Limits::min(), " to ", +Limits::max()));
    return value.get<Integer>();
  }

  /// JSON has no infinities or NaN, so those are strings.
  double number() const {
    if (value == "inf" || value == "-inf" || value == "nan")
      return std::stod(text());
    return expect(value.is_number(), "a number").get<double>();
  }

  std::vector<Field> list() const {
    std::vector<Field> items;
    for (const Json &item : expect(value.is_array(), "a list"))
      items.emplace_back(item, place + "[" + std::to_string(items.size()) + "]");
    return items;
  }

  std::vector<int64_t> integers() const {
    std::vector<int64_t> values;
    for (const Field &item : list())
      values.push_back(item.integer());
    return values;
  }

private:
  const Json &expect(bool holds, const std::string &wanted) const {
    if (!holds)
      fail(concat("must be ", wanted, ", not ",
                  value.is_structured() ? value.type_name() : value.dump()));
    return value;
  }

  const Json &value;
  std::string place;
};

/// Sizes are compared first, so that a huge file is refused unread.
std::string readContents(const Field &field, const Path &folder, const Buffer &buffer) {
  Path name = field.text();
  validate(Program{.buffers = {{buffer.name, buffer.dtype, buffer.shape}}});
  try {
    Path file = pathInside(folder, name);
    std::error_code unknown;
    if (uintmax_t size = std::filesystem::file_size(file, unknown);
        !unknown && std::cmp_not_equal(size, buffer.bytes()))
      throw InputError("the buffer takes ", buffer.bytes(), " bytes, but '", name.string(),
                       "' has ", size);
    return readFile(file);
  } catch (const InputError &error) {
    field.fail(concat("cannot be used: ", error.what()));
  }
}

Buffer readBuffer(const std::string &name, const Field &field, const Path &folder) {
  Buffer buffer{.name = name, .shape = field["shape"].integers()};
  std::optional<DType> dtype = parseDType(field["dtype"].text());
  if (!dtype)
    field.fail("has the unknown dtype '" + field["dtype"].text() + "'");
  buffer.dtype = *dtype;
  if (auto flag = field.find("bool"); flag && flag->boolean() && *dtype == DType::U8)
    buffer.dtype = DType::Bool;
  if (auto text = field.find("role")) {
    std::optional<Role> role = parseRole(text->text());
    if (!role)
      text->fail("must be input, parameter, state, output or scratch, not '" + text->text() + "'");
    buffer.role = *role;
  }
  if (auto file = field.find("before"))
    buffer.before = readContents(*file, folder, buffer);
  if (auto file = field.find("after"))
    buffer.after = readContents(*file, folder, buffer);
  if (auto fill = field.find("fill"))
    buffer.fill = fill->integer<uint8_t>();
  return buffer;
}

int64_t readOffset(const Field &field) {
  auto offset = field.find("offset");
  return offset ? offset->integer() : 0;
}

TensorMapArgument readTensorMap(const Field &field) {
  TensorMapArgument map{.buffer = field["buffer"].text(),
                        .offset = readOffset(field),
                        .dtype = field["dtype"].text(),
                        .dims = field["dims"].integers(),
                        .strides = field["strides"].integers(),
                        .box = field["box"].integers()};
  auto strides = field.find("element_strides");
  map.elementStrides = strides ? strides->integers() : std::vector<int64_t>(map.dims.size(), 1);
  if (auto swizzle = field.find("swizzle"))
    map.swizzle = swizzle->integer<int>();
  if (auto promotion = field.find("l2_promotion"))
    map.l2Promotion = promotion->integer<int>();
  if (auto corners = field.find("im2col")) {
    map.lowerCorner = (*corners)["lower"].integers();
    map.upperCorner = (*corners)["upper"].integers();
  }
  return map;
}

Argument readArgument(const Field &field) {
  if (auto name = field.find("buffer"))
    return BufferArgument{name->text(), readOffset(field)};
  if (auto map = field.find("tensormap"))
    return readTensorMap(*map);
  if (auto value = field.find("i32"))
    return value->integer<int32_t>();
  if (auto value = field.find("u32"))
    return value->integer<uint32_t>();
  if (auto value = field.find("i64"))
    return value->integer<int64_t>();
  if (auto value = field.find("f32"))
    return static_cast<float>(value->number());
  if (auto value = field.find("f64"))
    return value->number();
  field.fail("must have one of buffer, tensormap, i32, u32, i64, f32 or f64");
}

Dim3 readDim3(const Field &field) {
  std::vector<int64_t> values = field.integers();
  if (values.size() != 3)
    field.fail(concat("must have 3 entries, not ", values.size()));
  return {values[0], values[1], values[2]};
}

Launch readLaunch(const Field &field) {
  Launch launch{.kernel = field["kernel"].text(),
                .grid = readDim3(field["grid"]),
                .block = readDim3(field["block"])};
  if (auto value = field.find("cluster"))
    launch.cluster = readDim3(*value);
  if (auto value = field.find("shared"))
    launch.shared = value->integer();
  if (auto value = field.find("cooperative"))
    launch.cooperative = value->boolean();
  if (auto value = field.find("overlap"))
    launch.overlap = value->boolean();
  if (auto value = field.find("registers"))
    launch.registers = value->integer<int>();
  if (auto value = field.find("local_bytes"))
    launch.localBytes = value->integer<int>();
  if (auto value = field.find("wgmma_serialized"))
    launch.wgmmaSerialized = value->boolean();
  for (const Field &argument : field["args"].list())
    launch.args.push_back(readArgument(argument));
  return launch;
}

Program readDocument(const Json &document, const Path &folder) {
  Field root(document, "");
  if (auto version = root.find("version"); version && version->integer() > kCaseVersion)
    version->fail(concat("is ", version->integer(), ", but this kix reads cases up to version ",
                         kCaseVersion, "; use a newer kix"));
  Program program;
  Field buffers = root["buffers"];
  // A JSON object has no order, so each buffer carries its own.
  std::multimap<int64_t, Buffer> byPosition;
  for (const auto &[name, value] : buffers.object().items()) {
    Field field(value, "buffers." + name);
    auto position = field.find("position");
    byPosition.emplace(position ? position->integer() : 0, readBuffer(name, field, folder));
  }
  for (auto &[position, buffer] : byPosition)
    program.buffers.push_back(std::move(buffer));
  for (const Field &launch : root["launches"].list())
    program.launches.push_back(readLaunch(launch));
  // A recorded case says this once, for the whole module.
  if (auto serialized = root.find("wgmma_serialized"); serialized && serialized->boolean())
    for (Launch &launch : program.launches)
      launch.wgmmaSerialized = true;
  if (auto tolerance = root.find("tolerance")) {
    if (auto atol = tolerance->find("atol"))
      program.tolerance.atol = atol->number();
    if (auto rtol = tolerance->find("rtol"))
      program.tolerance.rtol = rtol->number();
  }
  for (const auto &[key, value] : document.items())
    if (key != "version" && key != "buffers" && key != "launches" && key != "tolerance")
      program.notes[key] = value;
  validate(program);
  return program;
}

Json numberToJson(double value) {
  if (std::isfinite(value))
    return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

struct ArgumentWriter {
  Json operator()(const BufferArgument &pointer) const {
    return {{"buffer", pointer.buffer}, {"offset", pointer.offset}};
  }
  Json operator()(const TensorMapArgument &map) const {
    Json fields = {{"buffer", map.buffer},
                   {"offset", map.offset},
                   {"dtype", map.dtype},
                   {"dims", map.dims},
                   {"strides", map.strides},
                   {"box", map.box},
                   {"element_strides", map.elementStrides},
                   {"swizzle", map.swizzle},
                   {"l2_promotion", map.l2Promotion}};
    if (map.isIm2col())
      fields["im2col"] = {{"lower", map.lowerCorner}, {"upper", map.upperCorner}};
    return {{"tensormap", fields}};
  }
  Json operator()(int32_t value) const { return {{"i32", value}}; }
  Json operator()(uint32_t value) const { return {{"u32", value}}; }
  Json operator()(int64_t value) const { return {{"i64", value}}; }
  Json operator()(float value) const { return {{"f32", numberToJson(value)}}; }
  Json operator()(double value) const { return {{"f64", numberToJson(value)}}; }
};

Json launchToJson(const Launch &launch) {
  Json args = Json::array();
  for (const Argument &argument : launch.args)
    args.push_back(std::visit(ArgumentWriter{}, argument));
  return {{"kernel", launch.kernel},
          {"grid", launch.grid},
          {"block", launch.block},
          {"cluster", launch.cluster},
          {"shared", launch.shared},
          {"cooperative", launch.cooperative},
          {"overlap", launch.overlap},
          {"registers", launch.registers},
          {"local_bytes", launch.localBytes},
          {"wgmma_serialized", launch.wgmmaSerialized},
          {"args", std::move(args)}};
}

/// Writes the buffer's files, and returns its entry in case.json.
Json writeBuffer(const Buffer &buffer, const Path &folder) {
  bool isBool = buffer.dtype == DType::Bool;
  Json fields = {{"dtype", nameOf(isBool ? DType::U8 : buffer.dtype)}, {"shape", buffer.shape}};
  if (isBool)
    fields["bool"] = true;
  if (buffer.role != Role::Unspecified)
    fields["role"] = nameOf(buffer.role);
  if (buffer.fill)
    fields["fill"] = *buffer.fill;
  auto writeContents = [&](const std::optional<std::string> &contents, const std::string &key) {
    if (!contents)
      return;
    std::string file = buffer.name + "." + key + ".bin";
    writeFile(targetInside(folder, file), *contents);
    fields[key] = file;
  };
  writeContents(buffer.before, "before");
  writeContents(buffer.after, "after");
  return fields;
}

} // namespace

Program readCase(const Path &folder) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder, ignored))
    throw InputError(folder.string(), ": not a case (a folder with case.json and kernel.ptx)");
  Path index = pathInside(folder, "case.json");
  Json document = readJson(index);
  Program program;
  try {
    program = readDocument(document, folder);
  } catch (const InputError &error) {
    throw InputError(index.string(), ": ", error.what());
  }
  program.ptx = readText(pathInside(folder, "kernel.ptx"));
  Path cubin = pathInside(folder, "kernel.cubin");
  if (std::filesystem::is_regular_file(cubin, ignored)) {
    limits::checkSize(static_cast<int64_t>(std::filesystem::file_size(cubin)), kLargestCubin,
                      "a cubin", cubin.string());
    program.cubin = readFile(cubin);
  }
  return program;
}

void writeCase(const Program &program, const Path &folder) {
  validate(program);
  Json document = program.notes.is_object() ? program.notes : Json::object();
  document["version"] = kCaseVersion;
  document["tolerance"] = {{"atol", numberToJson(program.tolerance.atol)},
                           {"rtol", numberToJson(program.tolerance.rtol)}};
  Json &buffers = document["buffers"] = Json::object();
  for (const Buffer &buffer : program.buffers) {
    Json fields = writeBuffer(buffer, folder);
    fields["position"] = buffers.size();
    buffers[buffer.name] = std::move(fields);
  }
  Json &launches = document["launches"] = Json::array();
  for (const Launch &launch : program.launches)
    launches.push_back(launchToJson(launch));
  writeFile(targetInside(folder, "kernel.ptx"), program.ptx);
  // An earlier case's cubin must not pass for this PTX's.
  if (program.cubin.empty())
    std::filesystem::remove(folder / "kernel.cubin");
  else
    writeFile(targetInside(folder, "kernel.cubin"), program.cubin);
  // Last, so that a folder with an index is whole.
  writeJson(targetInside(folder, "case.json"), document);
}

} // namespace kix
