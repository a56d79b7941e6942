// Calls into ONNX Runtime, and the border at which exceptions and statuses change places.
#pragma once

#include <exception>
#include <stdexcept>
#include <string>

#include "ort/abi.h"

namespace ow::ort {

inline Api api;  // filled once, by RegisterCustomOps

// Releases the status and returns its message, which is empty for success.
inline std::string consume(Status* status) {
  if (!status) return {};
  std::string message = api.GetErrorMessage(status);
  api.ReleaseStatus(status);
  return message.empty() ? "unknown error" : message;
}

inline void check(Status* status) {
  if (status) throw std::runtime_error(consume(status));
}

template <class Action>
Status* to_status(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return api.CreateStatus(kInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return api.CreateStatus(kFail, error.what());
  } catch (...) {
    return api.CreateStatus(kFail, "unknown error in an ai.opwright operator");
  }
}

}  // namespace ow::ort
