#include "kix/Program/Schedule.h"

#include "kix/Support/Error.h"

#include <gmock/gmock.h>

namespace kix {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Schedule, RoundTrips) {
  Schedule schedule{{{"fuse", true}}, {{"3.matmul", {{"tile_m", 128}, {"split", "fp16x3"}}}}};
  EXPECT_EQ(scheduleFromJson(parseJson(toJson(schedule).dump(), "text"), "text"), schedule);
  EXPECT_EQ(scheduleFromJson(toJson(Schedule{}), "text"), Schedule{});
  EXPECT_EQ(scheduleFromJson(Json::object(), "text"), Schedule{});
}

TEST(Schedule, ErrorsNameTheCauseAndThePlace) {
  const std::pair<const char *, const char *> cases[] = {
      {"[]", "s.json: a schedule must be an object, not array"},
      {R"({"version": 2})", "s.json: this kix reads schedules of version 1, not 2"},
      {R"({"knobs": {}})", "s.json: unknown field 'knobs'"},
      {R"({"regions": {"0.conv": 4}})", "region '0.conv' must be an object, not number"},
      {R"({"regions": {"0.conv": {"m": 1.5}}})", "region '0.conv': knob 'm' must be an integer"},
      {R"({"graph": {"m": 18446744073709551615}})", "'graph': knob 'm' is too large"}};
  for (const auto &[text, message] : cases)
    EXPECT_THAT([&] { scheduleFromJson(Json::parse(text), "s.json"); },
                ThrowsMessage<InputError>(HasSubstr(message)));
}

} // namespace
} // namespace kix
