#pragma once

#include <cudnn_graph.h>

#include <vector>

namespace plait::emulator::libraries {

/// The real cuDNN's entry points, which the stand-in's hide. None of these needs a device.
struct RealCudnn {
  decltype(&cudnnBackendCreateDescriptor) create;
  decltype(&cudnnBackendDestroyDescriptor) destroy;
  decltype(&cudnnBackendSetAttribute) set;
  decltype(&cudnnBackendGetAttribute) get;
  decltype(&cudnnBackendFinalize) finalize;
};

RealCudnn const &real_cudnn();

/// Points a new heuristic, engine or plan at a description of an H100, which takes the place of a
/// handle. Other descriptors need none.
void describe_device_to(cudnnBackendDescriptor_t descriptor, cudnnBackendDescriptorType_t type);

/// These two ask a finalized plan.
int64_t workspace_bytes_of(cudnnBackendDescriptor_t plan);
std::vector<cudnnBackendNumericalNote_t> numerical_notes_of(cudnnBackendDescriptor_t plan);

} // namespace plait::emulator::libraries
