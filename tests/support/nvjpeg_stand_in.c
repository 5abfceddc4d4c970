/* The functions of nvJPEG that we call, for machines without a GPU. It is compiled against NVIDIA's header, so its
   signatures, structures and constants are the real ones. It holds callers to the header's rules, and leaves the
   decoding itself to a function that the test sets. */
#include <stdlib.h>

#include "nvjpeg.h"

struct nvjpegHandle {
    int states;
};
struct nvjpegJpegState {
    nvjpegHandle_t owner;
    int batch_size;
};

nvjpegStatus_t (*decode_image)(const unsigned char *data, size_t length, unsigned char *pixels, size_t pitch);
int handles, batches, initializations;

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t *device, nvjpegPinnedAllocator_t *pinned,
                              unsigned int flags, nvjpegHandle_t *handle) {
    if (backend != NVJPEG_BACKEND_GPU_HYBRID || device || pinned || flags != (NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION))
        return NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED;
    *handle = calloc(1, sizeof **handle);
    __atomic_add_fetch(&handles, 1, __ATOMIC_SEQ_CST);
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDestroy(nvjpegHandle_t handle) {
    if (handle->states) return NVJPEG_STATUS_INVALID_PARAMETER;
    free(handle);
    __atomic_sub_fetch(&handles, 1, __ATOMIC_SEQ_CST);
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t *state) {
    *state = calloc(1, sizeof **state);
    (*state)->owner = handle;
    handle->states++;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t state) {
    state->owner->states--;
    free(state);
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t handle, nvjpegJpegState_t state, int batch_size, int threads,
                                             nvjpegOutputFormat_t format) {
    if (state->owner != handle || batch_size < 1 || threads < 1 || format != NVJPEG_OUTPUT_RGBI)
        return NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED;
    state->batch_size = batch_size;
    initializations++;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t handle, nvjpegJpegState_t state, const unsigned char *const *data,
                                   const size_t *lengths, nvjpegImage_t *images, cudaStream_t stream) {
    if (state->owner != handle || !state->batch_size) return NVJPEG_STATUS_NOT_INITIALIZED;
    if ((uintptr_t)stream != STREAM) return NVJPEG_STATUS_EXECUTION_FAILED;
    batches++;
    for (int at = 0; at < state->batch_size; at++) {
        nvjpegStatus_t status = decode_image(data[at], lengths[at], images[at].channel[0], images[at].pitch[0]);
        if (status != NVJPEG_STATUS_SUCCESS) {
            state->batch_size = 0; /* a failed batch must be reset */
            return status;
        }
    }
    return NVJPEG_STATUS_SUCCESS;
}
