#include "plait/runtime/trace.h"

#include <nlohmann/json.hpp>

#include "plait/op-attrs/format.h"

namespace plait {

void Trace::begin() {
  step_start_ = last_ = Clock::now();
}

void Trace::end(int64_t step) {
  if (events_.size() < max_events) {
    events_.push_back({"step", std::to_string(step), step_start_, Clock::now()});
  }
}

void Trace::record(StepEvent const &event) {
  Clock::time_point const now = Clock::now();
  if (events_.size() < max_events) {
    events_.push_back({std::string{event.kind}, std::string{event.subject}, last_, now});
  }
  last_ = now;
}

std::string Trace::to_json() const {
  auto const microseconds = [](Clock::duration time) {
    return std::chrono::duration<double, std::micro>{time}.count();
  };
  std::string text = R"({"displayTimeUnit": "ms", "traceEvents": [)";
  for (Event const &event : events_) {
    text += fmt::format(
        R"({}{{"name": {}, "cat": "{}", "ph": "X", "ts": {:.3f}, "dur": {:.3f}, "pid": 1, "tid": 1}})",
        &event == events_.data() ? "\n" : ",\n",
        nlohmann::json(event.kind + " " + event.subject)
            .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
        event.kind, microseconds(event.start - origin_), microseconds(event.stop - event.start));
  }
  return text + "\n]}\n";
}

} // namespace plait
