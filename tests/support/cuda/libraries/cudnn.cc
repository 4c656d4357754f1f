// The stand-in for cuDNN's backend API. Descriptors, heuristics and plans are the real library's;
// handles never reach it, and execution happens here. With no driver, its heuristics leave out the
// engines that it compiles at run time.

#include "support/cuda/libraries/cudnn_real.h"
#include "support/cuda/libraries/cudnn_record.h"
#include "support/cuda/libraries/stand_in.h"

#include <algorithm>
#include <span>

namespace plait::emulator::libraries {
namespace {

constexpr int64_t workspace_alignment = 16;

struct Library {
  Handles<cudnnHandle_t, cudnnStatus_t> handles{CUDNN_STATUS_BAD_PARAM};
  std::mutex mutex;
  std::map<uintptr_t, Record> records; ///< By the descriptor, disguised.
};

/// Never destroyed, since a caller's static objects may hold handles.
Library &library() {
  static auto *instance = new Library;
  return *instance;
}

/// The lock covers the map only: as with the real library, one thread builds a descriptor.
Record &record_of(cudnnBackendDescriptor_t descriptor) {
  std::scoped_lock lock(library().mutex);
  auto found = library().records.find(disguised(descriptor));
  refuse_unless(found != library().records.end(), CUDNN_STATUS_BAD_PARAM,
                "a descriptor was destroyed or never created");
  return found->second;
}

Record const &finalized(cudnnBackendDescriptor_t descriptor, cudnnBackendDescriptorType_t type,
                        char const *name) {
  Record const &record = record_of(descriptor);
  refuse_unless(record.type == type && record.finalized, CUDNN_STATUS_BAD_PARAM,
                "expected a finalized ", name);
  return record;
}

bool takes_handle(Record const &record) {
  return record.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR ||
         record.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
}

template <class T>
std::span<T const> elements_of(void const *array, int64_t size) {
  return {static_cast<T const *>(array), static_cast<size_t>(size)};
}

void set_handle(Record &record, cudnnBackendAttributeName_t name,
                std::span<cudnnHandle_t const> handles) {
  cudnnBackendAttributeName_t expected = record.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR
                                             ? CUDNN_ATTR_OPERATIONGRAPH_HANDLE
                                             : CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
  refuse_unless(takes_handle(record) && name == expected, CUDNN_STATUS_BAD_PARAM,
                "the stand-in takes a handle only as that of a graph or of a plan");
  refuse_unless(!record.finalized, CUDNN_STATUS_NOT_INITIALIZED, "the descriptor is finalized");
  refuse_unless(handles.size() == 1 && handles.data() != nullptr, CUDNN_STATUS_BAD_PARAM,
                "expected one handle");
  library().handles.check(handles[0]);
  record.has_handle = true;
}

void remember_parts(Record &record, cudnnBackendAttributeName_t name,
                    std::span<cudnnBackendDescriptor_t const> parts) {
  if (name == CUDNN_ATTR_OPERATIONGRAPH_OPS) {
    record.operations.clear();
  }
  for (cudnnBackendDescriptor_t descriptor : parts) {
    auto part = std::make_shared<Record const>(record_of(descriptor));
    if (name == CUDNN_ATTR_OPERATIONGRAPH_OPS) {
      record.operations.push_back(part);
    } else if (!part->operations.empty()) {
      record.operations = part->operations;
    } else {
      record.parts[name] = part;
    }
  }
}

void remember(Record &record, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
              int64_t size, void const *array) {
  auto assign = [](auto &to, auto from) { to.assign(from.begin(), from.end()); };
  switch (type) {
    case CUDNN_TYPE_INT64: assign(record.integers[name], elements_of<int64_t>(array, size)); break;
    case CUDNN_TYPE_DATA_TYPE:
      assign(record.integers[name], elements_of<cudnnDataType_t>(array, size));
      break;
    case CUDNN_TYPE_CONVOLUTION_MODE:
      assign(record.integers[name], elements_of<cudnnConvolutionMode_t>(array, size));
      break;
    case CUDNN_TYPE_FLOAT: record.reals[name] = *static_cast<float const *>(array); break;
    case CUDNN_TYPE_DOUBLE: record.reals[name] = *static_cast<double const *>(array); break;
    case CUDNN_TYPE_VOID_PTR:
      assign(record.pointers[name], elements_of<void *>(array, size));
      break;
    default: break;
  }
}

void check_memory(Convolution const &c, void const *workspace, size_t workspace_bytes) {
  refuse_unless(workspace_bytes == 0 || workspace != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER,
                "the plan needs a workspace of ", workspace_bytes, " bytes, but has none");
  refuse_unless(workspace_bytes == 0 || is_aligned(workspace, workspace_alignment),
                CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "the workspace is not aligned to ",
                workspace_alignment, " bytes");
  for (auto [name, tensor] : {std::pair{"x", &c.x}, {"w", &c.w}, {"y", &c.y}}) {
    refuse_unless(tensor == &c.result() ? !overlaps_itself(*tensor) : !overlap(*tensor, c.result()),
                  CUDNN_STATUS_BAD_PARAM, "the result overlaps ", name);
    refuse_unless(!overlap(*tensor, byte_range(workspace, workspace_bytes)), CUDNN_STATUS_BAD_PARAM,
                  "the workspace overlaps ", name);
  }
}

void execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_descriptor,
             cudnnBackendDescriptor_t pack_descriptor) {
  library().handles.check(handle);
  Record const &plan = finalized(plan_descriptor, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, "plan");
  Record const &pack =
      finalized(pack_descriptor, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, "variant pack");
  Convolution convolution = bind_convolution(plan, pack);
  void *workspace = workspace_of(pack);
  auto workspace_bytes = static_cast<size_t>(workspace_bytes_of(plan_descriptor));
  check_memory(convolution, workspace, workspace_bytes);

  // A GPU would run these engines. An exact result from here would hide what they do there.
  std::vector<cudnnBackendNumericalNote_t> notes = numerical_notes_of(plan_descriptor);
  auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(notes, note) > 0; };
  refuse_unless(!has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC), CUDNN_STATUS_NOT_SUPPORTED,
                "the engine is nondeterministic");
  refuse_unless(!has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
                    !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION),
                CUDNN_STATUS_NOT_SUPPORTED, "the engine computes in less than the precision asked");

  bool tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  convolution.tf32 = tensor_cores && convolution.x.element == Element::f32;
  count(&LibraryCounts::convolutions);
  count(&LibraryCounts::tensor_core_convolutions, tensor_cores);
  count(&LibraryCounts::tf32_convolutions, convolution.tf32);
  enqueue(library().handles.stream(handle), [=] {
    scribble(workspace, workspace_bytes);
    convolve(convolution);
  });
}

} // namespace
} // namespace plait::emulator::libraries

using namespace plait::emulator::libraries;
using plait::emulator::LibraryCounts;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  return entry_point(__func__, [&] {
    refuse_unless(handle != nullptr, CUDNN_STATUS_BAD_PARAM, "the result's address is null");
    *handle = library().handles.create();
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return entry_point(__func__, [&] {
    library().handles.destroy(handle);
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return entry_point(__func__, [&] {
    library().handles.set_stream(handle, stream);
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
  return entry_point(__func__, [&] {
    refuse_unless(stream != nullptr, CUDNN_STATUS_BAD_PARAM, "the result's address is null");
    *stream = library().handles.stream(handle);
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor) {
  return entry_point(__func__, [&] {
    cudnnStatus_t status = real_cudnn().create(type, descriptor);
    if (status == CUDNN_STATUS_SUCCESS) {
      describe_device_to(*descriptor, type);
      std::scoped_lock lock(library().mutex);
      library().records[disguised(*descriptor)] = {.type = type};
    }
    return status;
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return entry_point(__func__, [&] {
    if (descriptor != nullptr) {
      record_of(descriptor);
      std::scoped_lock lock(library().mutex);
      library().records.erase(disguised(descriptor));
    }
    return real_cudnn().destroy(descriptor);
  });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t size,
                                       void const *array) {
  return entry_point(__func__, [&] {
    Record &record = record_of(descriptor);
    if (type == CUDNN_TYPE_HANDLE) {
      set_handle(record, name, elements_of<cudnnHandle_t>(array, size));
      return CUDNN_STATUS_SUCCESS;
    }
    // On a copy and first, so that a dead part never reaches the library.
    Record changed = record;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && array != nullptr && size > 0) {
      remember_parts(changed, name, elements_of<cudnnBackendDescriptor_t>(array, size));
    }
    cudnnStatus_t status = real_cudnn().set(descriptor, name, type, size, array);
    if (status == CUDNN_STATUS_SUCCESS) {
      remember(changed, name, type, size, array);
      record = std::move(changed);
    }
    return status;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t requested,
                                       int64_t *size, void *array) {
  return entry_point(__func__, [&] {
    Record const &record = record_of(descriptor);
    std::vector<Record *> parts;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && array != nullptr && requested > 0) {
      for (auto *part : elements_of<cudnnBackendDescriptor_t>(array, requested)) {
        parts.push_back(&record_of(part));
      }
    }
    cudnnStatus_t status = real_cudnn().get(descriptor, name, type, requested, size, array);
    if (status == CUDNN_STATUS_SUCCESS) {
      for (Record *part : parts) {
        part->operations = record.operations;
      }
    }
    return status;
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return entry_point(__func__, [&] {
    Record &record = record_of(descriptor);
    refuse_unless(record.has_handle || !takes_handle(record), CUDNN_STATUS_BAD_PARAM,
                  "a graph or a plan needs a handle");
    cudnnStatus_t status = real_cudnn().finalize(descriptor);
    if (status == CUDNN_STATUS_SUCCESS) {
      record.finalized = true;
      count(&LibraryCounts::cudnn_plans, record.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    }
    return status;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return entry_point(__func__, [&] {
    execute(handle, plan, pack);
    return CUDNN_STATUS_SUCCESS;
  });
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
