#pragma once

#include <string>
#include <string_view>

#include <doctest/doctest.h>

#include "plait/op-attrs/error.h"

namespace plait::test {

/// Checks that `body` throws an `E` whose message holds each of `parts`.
template <class E = Error, class Body, class... Parts>
void check_error(Body const &body, Parts const &...parts) {
  std::string message = "nothing was thrown";
  bool thrown = false;
  try {
    body();
  } catch (E const &error) {
    message = error.what();
    thrown = true;
  }
  CHECK_MESSAGE(thrown, message);
  for (std::string_view const part : {std::string_view{parts}...}) {
    CHECK_MESSAGE(message.find(part) != std::string::npos,
                  ("'" + message + "' does not say '" + std::string{part} + "'"));
  }
}

} // namespace plait::test
