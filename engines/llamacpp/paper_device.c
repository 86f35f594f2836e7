#include "paper_device.h"

#include <berth/codec.h>
#include <stdlib.h>

/* As on CUDA. */
enum { ALIGNMENT = 128, SMALLEST_BATCH_WORTH_MOVING = 32 };

static ggml_backend_buffer_type_t real_type(ggml_backend_buffer_type_t type)
{
    const PaperDevice *paper = type->context;
    return paper->real ? ggml_backend_dev_buffer_type(paper->real) : NULL;
}

static void *buffer_base(ggml_backend_buffer_t buffer)
{
    /* Tensors get addresses from here on, which nothing ever reads. */
    static _Alignas(4096) char nowhere;
    return &nowhere;
}

static void buffer_clear(ggml_backend_buffer_t buffer, uint8_t value)
{
}

static void buffer_set(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size)
{
}

static const char *type_name(ggml_backend_buffer_type_t type)
{
    return ((PaperDevice *)type->context)->name;
}

static ggml_backend_buffer_t type_allocate(ggml_backend_buffer_type_t type, size_t size)
{
    struct ggml_backend_buffer_i operations = {
        .get_base = buffer_base, .set_tensor = buffer_set, .clear = buffer_clear};
    ((PaperDevice *)type->context)->allocated += size;
    return ggml_backend_buffer_init(type, operations, NULL, size);
}

static size_t type_alignment(ggml_backend_buffer_type_t type)
{
    return real_type(type) ? ggml_backend_buft_get_alignment(real_type(type)) : ALIGNMENT;
}

static size_t type_tensor_size(ggml_backend_buffer_type_t type, const struct ggml_tensor *tensor)
{
    if (real_type(type)) {
        return ggml_backend_buft_get_alloc_size(real_type(type), tensor);
    }
    size_t size = ggml_nbytes(tensor);
    /* Attention widens a quantised cache to f16, one layer at a time. */
    for (int i = 1; tensor->op == GGML_OP_FLASH_ATTN_EXT && i <= 2; i++) {
        size += ggml_is_quantized(tensor->src[i]->type) ? 2 * ggml_nelements(tensor->src[i]) : 0;
    }
    return size;
}

static const char *device_name(ggml_backend_dev_t device)
{
    return ((PaperDevice *)device)->name;
}

static void device_memory(ggml_backend_dev_t device, size_t *free, size_t *total)
{
    *free = *total = (size_t)1 << 40;
}

static enum ggml_backend_dev_type device_type(ggml_backend_dev_t device)
{
    return GGML_BACKEND_DEVICE_TYPE_GPU;
}

static void device_properties(ggml_backend_dev_t device, struct ggml_backend_dev_props *properties)
{
    properties->name = properties->description = device_name(device);
    properties->type = device_type(device);
    device_memory(device, &properties->memory_free, &properties->memory_total);
}

static const char *stream_name(ggml_backend_t stream)
{
    return device_name(stream->device);
}

static void stream_free(ggml_backend_t stream)
{
    free(stream);
}

static ggml_backend_t device_open(ggml_backend_dev_t device, const char *parameters)
{
    static ggml_guid guid = "berth-paper-gpu";
    ggml_backend_t stream = BERTH_NEW(struct ggml_backend);
    *stream = (struct ggml_backend){
        .guid = &guid, .iface = {.get_name = stream_name, .free = stream_free}, .device = device};
    return stream;
}

static ggml_backend_buffer_type_t device_buffer_type(ggml_backend_dev_t device)
{
    return &((PaperDevice *)device)->buffer_type;
}

static bool device_runs(ggml_backend_dev_t device, const struct ggml_tensor *operation)
{
    ggml_backend_dev_t real = ((PaperDevice *)device)->real;
    return !real || ggml_backend_dev_supports_op(real, operation);
}

static bool device_reads(ggml_backend_dev_t device, ggml_backend_buffer_type_t type)
{
    return type == device_buffer_type(device);
}

/* Whether it fetches weights that stay in system memory, to do the work itself. */
static bool device_takes_over(ggml_backend_dev_t device, const struct ggml_tensor *operation)
{
    ggml_backend_dev_t real = ((PaperDevice *)device)->real;
    if (real) {
        return ggml_backend_dev_offload_op(real, operation);
    }
    return operation->op != GGML_OP_GET_ROWS &&
           ggml_nrows(operation) >= SMALLEST_BATCH_WORTH_MOVING;
}

static const char *backend_name(ggml_backend_reg_t backend)
{
    return "paper";
}

void paper_device_init(PaperDevice *paper, const char *name, ggml_backend_dev_t real)
{
    *paper = (PaperDevice){
        .device.iface =
            {
                .get_name = device_name,
                .get_description = device_name,
                .get_memory = device_memory,
                .get_type = device_type,
                .get_props = device_properties,
                .init_backend = device_open,
                .get_buffer_type = device_buffer_type,
                .supports_op = device_runs,
                .supports_buft = device_reads,
                .offload_op = device_takes_over,
            },
        .device.reg = &paper->backend,
        .buffer_type.iface =
            {
                .get_name = type_name,
                .alloc_buffer = type_allocate,
                .get_alignment = type_alignment,
                .get_alloc_size = type_tensor_size,
            },
        .buffer_type.device = &paper->device,
        .buffer_type.context = paper,
        .backend = {.api_version = GGML_BACKEND_API_VERSION, .iface.get_name = backend_name},
        .name = name,
        .real = real,
    };
}
