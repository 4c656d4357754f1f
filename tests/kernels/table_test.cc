// Runs the cases in ops/. Each operator is one test case, called "op.<name>".

#include <map>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include "kernels/harness/call.h"
#include "kernels/harness/expected.h"
#include "kernels/harness/targets.h"
#include "kernels/harness/variations.h"
#include "plait/op-attrs/json.h"

namespace plait::test {
namespace {

/// Twice the size at which kernels start to use threads.
constexpr int64_t threaded_size = 1 << 16;

void check_coverage(Cases const &cases) {
  REQUIRE_MESSAGE(!cases.empty(), "no file in tests/kernels/ops has cases for this operator");
  auto const some_input = [&](auto const &holds) {
    return std::ranges::any_of(cases, [&](Case const &each) { return holds(each.inputs[0].dims); });
  };
  CHECK_MESSAGE(some_input([](Dims const &dims) { return std::ranges::count(dims, 0) > 0; }),
                "no case has a size of 0");
  CHECK_MESSAGE(some_input([](Dims const &dims) { return std::ranges::count(dims, 1) > 0; }),
                "no case has a size of 1");
  CHECK_MESSAGE(some_input([](Dims const &dims) { return element_count(dims) >= threaded_size; }),
                "no case is large enough to be threaded");
  CHECK_MESSAGE(
      std::ranges::any_of(cases, [](Case const &each) { return resized(each, 0, 0).has_value(); }),
      "no case can have a variable batch");
}

void check_attrs(OpAttrs const &attrs, Cases const &others) {
  OpAttrs const read = op_from_json(parse_json(op_to_json(attrs).dump()));
  CHECK((read == attrs));
  std::hash<OpAttrs> const hash;
  for (Case const &other : others) {
    bool const same_text = to_string(other.attrs) == to_string(attrs);
    CHECK((other.attrs == read) == same_text);
    CHECK((hash(other.attrs) == hash(read)) == same_text);
  }
}

void check_kernels(Case const &of, Reference const &reference) {
  // The reference is the slow part, so variations with the same values share its answers.
  std::map<std::tuple<DType, Mode, bool>, Expected> answers;

  for (Variation const &variation : variations()) {
    INFO("variation: ", variation.name);
    bool const is_empty = variation.sizes == Sizes::empty_batch;
    std::optional<Case> const bounds = bounds_for(variation.sizes, of);
    if (!bounds) {
      continue;
    }
    std::tuple const key{variation.dtype, variation.mode, is_empty};
    if (!answers.contains(key)) {
      answers.try_emplace(
          key, reference,
          make_problem(is_empty ? *resized(of, 0, 0) : of, variation.dtype, variation.mode),
          of.condition);
    }
    Expected const &expected = answers.at(key);
    KernelSetup const setup = setup_for(variation, expected.problem(), *bounds);
    for_each_target([&](Target const &target) {
      if (target.is_primary || variation.on_every_target) {
        expected.check(run_checked(target.device(variation.threads), setup, expected.problem(),
                                   variation.misaligned, expected.prior_gradients()),
                       setup);
      }
    });
  }
}

std::string describe(Case const &of) {
  std::string text = to_string(of.attrs) + " on";
  for (TensorShape const &shape : of.inputs) {
    text += " " + to_string(shape);
  }
  return text;
}

std::string test_name(OpAttrs const &attrs) {
  return "op." + std::string{name_of(attrs)};
}

void check_operator() {
  std::string_view const name = doctest::getContextOptions()->currentTest->m_name;
  Cases cases;
  std::vector<Reference> references;
  for (OpFamily const &family : op_families()) {
    for (Case const &each : family.cases()) {
      if (test_name(each.attrs) == name) {
        cases.push_back(each);
        references.push_back(family.reference);
      }
    }
  }
  check_coverage(cases);
  for (size_t i = 0; i < cases.size(); ++i) {
    INFO(describe(cases[i]));
    check_attrs(cases[i].attrs, cases);
    CHECK_NOTHROW(check_kernels(cases[i], references[i]));
  }
}

// What TEST_CASE does, for names that are known only at run time. doctest keeps pointers to them.
std::deque<std::string> const test_names = [] {
  std::deque<std::string> names;
  for (OpAttrs const &op : all_ops()) {
    doctest::detail::regTest(
        doctest::detail::TestCase(check_operator, __FILE__, __LINE__,
                                  doctest_detail_test_suite_ns::getCurrentTestSuite()) *
        names.emplace_back(test_name(op)).c_str());
  }
  return names;
}();

} // namespace
} // namespace plait::test
