#include "Yaml.h"

#include "kix/Records/Manifest.h"
#include "kix/Support/Error.h"
#include "kix/Support/Limits.h"

#include <yaml-cpp/yaml.h>

namespace kix::records {
namespace {

/// Aliases let a small file stand for a huge document.
constexpr int64_t kLargestExpansion = 64 << 20;
constexpr int64_t kBytesPerNode = 64;

Json plainScalar(const std::string &text) {
  if (text == "true" || text == "True" || text == "TRUE")
    return true;
  if (text == "false" || text == "False" || text == "FALSE")
    return false;
  Json number = Json::parse(text, nullptr, false);
  return number.is_number() ? number : Json(text);
}

struct Converter {
  const std::string &origin;
  int64_t expanded = 0;

  std::string textOf(const YAML::Node &node) {
    expanded += std::ssize(node.Scalar());
    if (clipped(node.Scalar(), SIZE_MAX) != node.Scalar())
      throw InputError(origin, ":", node.Mark().line + 1, ": the text is not UTF-8");
    return node.Scalar();
  }

  Json convert(const YAML::Node &node, int depth) {
    expanded += kBytesPerNode;
    if (depth > limits::kJsonDepth || expanded > kLargestExpansion)
      throw InputError(origin, ":", node.Mark().line + 1,
                       ": the document is nested too deeply, or its aliases expand past 64 MiB");
    if (node.IsScalar())
      return node.Tag() == "?" ? plainScalar(textOf(node)) : Json(textOf(node));
    if (node.IsSequence()) {
      Json list = Json::array();
      for (const YAML::Node &item : node)
        list.push_back(convert(item, depth + 1));
      return list;
    }
    if (!node.IsMap())
      return nullptr;
    Json object = Json::object();
    for (const auto &item : node) {
      std::string key = textOf(item.first);
      if (object.contains(key))
        throw InputError(origin, ":", item.first.Mark().line + 1, ": duplicate key \"", key, "\"");
      object[key] = convert(item.second, depth + 1);
    }
    return object;
  }
};

/// YAML 1.1 readers take these for booleans or null.
bool needsQuotes(const std::string &key) {
  static const std::set<std::string> words{"y",   "n",    "yes",   "no",  "on",
                                           "off", "true", "false", "null"};
  bool isWord = std::ranges::all_of(
      key, [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; });
  return !isWord || !std::isalpha(static_cast<unsigned char>(key[0])) ||
         words.contains(slugOf(key));
}

void emit(const Json &value, YAML::Emitter &out) {
  if (value.is_object()) {
    out << (value.empty() ? YAML::Flow : YAML::Block) << YAML::BeginMap;
    for (const auto &[key, item] : value.items()) {
      out << YAML::Key << (needsQuotes(key) ? YAML::DoubleQuoted : YAML::Auto) << key;
      out << YAML::Value;
      emit(item, out);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << (value.empty() || value[0].is_primitive() ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const Json &item : value)
      emit(item, out);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_null()) {
    out << YAML::Null;
  } else {
    std::string text = value.dump();
    // YAML 1.1 reads 1e-05 as a string and 1.0e-05 as a number.
    if (value.is_number_float() && text.find('.') == std::string::npos)
      text.insert(text.find('e'), ".0");
    out << text;
  }
}

} // namespace

Json parseYaml(const std::string &text, const std::string &origin) {
  limits::checkSize(std::ssize(text), limits::kYamlBytes, "YAML; JSON may be larger", origin);
  try {
    // Only the first document is read, so a second must not pass unseen.
    size_t marker = text.find("\n---");
    if (marker != std::string::npos && !YAML::Load(text.substr(0, marker)).IsNull())
      throw InputError(origin, ": holds more than one YAML document");
    return Converter{origin}.convert(YAML::Load(text), 0);
  } catch (const YAML::Exception &error) {
    throw InputError(origin, ":", error.mark.line + 1, ": ", error.msg);
  }
}

std::string toYaml(const Json &document) {
  YAML::Emitter out;
  emit(document, out);
  return concat(out.c_str(), "\n");
}

} // namespace kix::records
