#include <cmath>

#include "history.h"
#include "plait/op-attrs/format.h"
#include "terminal.h"

namespace plait::cli {
namespace {

constexpr double left = 70;
constexpr double right = 780;
constexpr double top = 40;
constexpr double bottom = 400;

/// A range with round ends, and where it lies in the picture.
struct Axis {
  double low;
  double high;
  double tick;
  double from;
  double to;

  double place(double value) const { return std::lerp(from, to, (value - low) / (high - low)); }
  int64_t ticks() const { return std::llround((high - low) / tick); }
  double at_tick(int64_t index) const { return low + tick * static_cast<double>(index); }
};

Axis make_axis(double low, double high, double least_tick, double from, double to) {
  double const rough = std::max((high - low) / 7, least_tick);
  double const power = std::pow(10, std::floor(std::log10(rough)));
  double tick = 10 * power;
  for (double const multiple : {5.0, 2.0, 1.0}) {
    tick = multiple * power >= rough ? multiple * power : tick;
  }
  low = std::floor(low / tick) * tick;
  return {low, std::max(std::ceil(high / tick) * tick, low + tick), tick, from, to};
}

/// The finite points, averaged in groups if there are more than the picture can show.
std::vector<LossPoint> thinned(std::vector<LossPoint> points) {
  constexpr size_t most = 700;
  std::erase_if(points, [](LossPoint point) { return !std::isfinite(point.loss); });
  size_t const group = points.size() / most + 1;
  std::vector<LossPoint> kept;
  for (size_t first = 0; first < points.size(); first += group) {
    size_t const count = std::min(group, points.size() - first);
    LossPoint &mean = kept.emplace_back(LossPoint{points[first + count / 2].step, 0});
    for (size_t i = first; i < first + count; ++i) {
      mean.loss += points[i].loss / static_cast<double>(count);
    }
  }
  return kept;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (char const letter : printable(text)) {
    result += letter == '<'   ? "&lt;"
              : letter == '&' ? "&amp;"
              : letter == '>' ? "&gt;"
                              : std::string{letter};
  }
  return result;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view colour = "#333") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                     "\n",
                     x, y, anchor, colour, escaped(text));
}

std::string grid(Axis const &steps, Axis const &losses) {
  std::string svg;
  for (int64_t i = 0; i <= losses.ticks(); ++i) {
    double const y = losses.place(losses.at_tick(i));
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)"
                       "\n",
                       left, y, right);
    svg += label(left - 8, y + 4, "end", fmt::format("{:.4g}", losses.at_tick(i)));
  }
  for (int64_t i = 0; i <= steps.ticks(); ++i) {
    svg += label(steps.place(steps.at_tick(i)), bottom + 18, "middle",
                 with_commas(std::llround(steps.at_tick(i))));
  }
  return svg + label((left + right) / 2, bottom + 40, "middle", "step");
}

std::string curve(std::vector<LossPoint> const &points, Axis const &steps, Axis const &losses,
                  std::string_view colour) {
  constexpr size_t most_dots = 30;
  std::string line;
  std::string dots;
  for (LossPoint const point : points) {
    double const x = steps.place(static_cast<double>(point.step));
    double const y = losses.place(point.loss);
    line += fmt::format("{:.1f},{:.1f} ", x, y);
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>)"
                        "\n",
                        x, y, colour);
  }
  return fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>)"
                     "\n{}",
                     line, colour, points.size() <= most_dots ? dots : "");
}

} // namespace

std::string plot_losses(History const &history, std::string_view title) {
  constexpr std::string_view blue = "#1f66b0";
  constexpr std::string_view orange = "#d9690a";
  std::vector<LossPoint> const train = thinned(history.train_losses());
  std::vector<LossPoint> const test = thinned(history.test_losses());
  double last = 1;
  double lowest = 0;
  double highest = 0;
  for (auto const *const points : {&train, &test}) {
    for (LossPoint const point : *points) {
      last = std::max(last, static_cast<double>(point.step));
      lowest = std::min(lowest, point.loss);
      highest = std::max(highest, point.loss);
    }
  }
  Axis const steps = make_axis(0, last, 1, left, right);
  Axis const losses = make_axis(lowest, highest, 1e-12, bottom, top);

  std::string svg = R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 450" )"
                    R"(font-family="sans-serif" font-size="13">)"
                    "\n"
                    R"(<rect width="820" height="450" fill="white"/>)"
                    "\n";
  svg += grid(steps, losses) + label(left, top - 16, "start", title);
  svg += curve(train, steps, losses, blue) + label(right, top - 16, "end", "training loss", blue);
  if (!test.empty()) {
    svg += curve(test, steps, losses, orange) +
           label(right - 100, top - 16, "end", "test loss", orange);
  }
  return svg + "</svg>\n";
}

} // namespace plait::cli
