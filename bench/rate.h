#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

/// How many billions of `amount` the median call of `work` does in a second.
template <class Work>
double billions_per_second(double amount, Work const &work) {
  constexpr size_t least_calls = 5;
  constexpr double least_seconds = 0.2;
  work();
  std::vector<double> seconds;
  for (double total = 0; total < least_seconds || seconds.size() < least_calls;) {
    auto const start = std::chrono::steady_clock::now();
    work();
    std::chrono::duration<double> const taken = std::chrono::steady_clock::now() - start;
    total += seconds.emplace_back(taken.count());
  }
  std::ranges::sort(seconds);
  return amount / seconds[seconds.size() / 2] / 1e9;
}
