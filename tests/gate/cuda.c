/* A ggml backend that passes for CUDA, for GGML_BACKEND_PATH. Each `nvml` line of the stand-ins'
 * script is a device, whose buffers count against that card. The CPU backend does the computing.
 *
 *     cuda [refuse=OPERATION [type=OF_ITS_FIRST_OPERAND]] [pause_ms=FOR_EACH_GRAPH] */
#include "card.h"
#include "paper_device.h"
#include "script.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What the runtime takes with a process's first buffer, and with its first graph. */
enum { CONTEXT_BYTES = 540 << 20, KERNEL_BYTES = 140 << 20 };

typedef struct {
    PaperDevice paper; /* For all that a test need not control. */
    char name[8];
    Text address;
    bool has_context;
    bool has_kernels;
} Device;

static Device devices[MOST_CARDS];

static size_t card_of(ggml_backend_dev_t device)
{
    return (Device *)device - devices;
}

static void buffer_free(ggml_backend_buffer_t buffer)
{
    munmap(buffer->context, buffer->size);
    card_take(card_of(buffer->buft->device), -(int64_t)buffer->size);
}

/* Without touching it, so that a large cache costs the test nothing. */
static void buffer_zero(ggml_backend_buffer_t buffer, uint8_t value)
{
    GGML_ASSERT(value == 0 && madvise(buffer->context, buffer->size, MADV_DONTNEED) == 0);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size)
{
    Device *device = (Device *)type->device;
    if (!card_take(card_of(type->device),
                   (int64_t)size + (device->has_context ? 0 : CONTEXT_BYTES))) {
        return NULL;
    }
    device->has_context = true;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(memory, size);
    buffer->buft = type;
    buffer->iface.free_buffer = buffer_free;
    buffer->iface.clear = buffer_zero;
    return buffer;
}

static enum ggml_status compute(ggml_backend_t stream, struct ggml_cgraph *graph)
{
    Device *device = (Device *)stream->device;
    if (!device->has_kernels && !card_take(card_of(stream->device), KERNEL_BYTES)) {
        GGML_ABORT("CUDA error: out of memory");
    }
    device->has_kernels = true;
    usleep(1000 * (unsigned)script_number("cuda", 0, "pause_ms"));
    return ggml_backend_graph_compute(stream->context, graph);
}

static const char *name_stream(ggml_backend_t stream)
{
    return ggml_backend_dev_name(stream->device);
}

static void close_stream(ggml_backend_t stream)
{
    ggml_backend_free(stream->context);
    free(stream);
}

static ggml_backend_t open_stream(ggml_backend_dev_t device, const char *parameters)
{
    static ggml_guid guid = "cuda-stand-in";
    ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    ((ggml_backend_set_n_threads_t)ggml_backend_reg_get_proc_address(
        cpu->device->reg, "ggml_backend_set_n_threads"))(cpu, 1);
    ggml_backend_t stream = malloc(sizeof *stream);
    *stream = (struct ggml_backend){
        &guid,
        {.get_name = name_stream, .free = close_stream, .graph_compute = compute},
        device,
        cpu};
    return stream;
}

static bool runs(ggml_backend_dev_t device, const struct ggml_tensor *operation)
{
    if (strcmp(script_text("cuda", 0, "refuse").text, ggml_op_desc(operation)) != 0) {
        return true;
    }
    Text type = script_text("cuda", 0, "type");
    return *type.text && strcmp(type.text, ggml_type_name(operation->src[0]->type)) != 0;
}

static void describe(ggml_backend_dev_t device, struct ggml_backend_dev_props *properties)
{
    properties->name = properties->description = ggml_backend_dev_name(device);
    properties->type = GGML_BACKEND_DEVICE_TYPE_GPU;
    properties->device_id = ((Device *)device)->address.text;
}

static const char *name_backend(ggml_backend_reg_t backend)
{
    return "CUDA";
}

static size_t count_devices(ggml_backend_reg_t backend)
{
    return script_count("nvml");
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t backend, size_t card)
{
    Device *device = &devices[card];
    snprintf(device->name, sizeof device->name, "CUDA%zu", card);
    device->address = script_text("nvml", card, "pci");
    paper_device_init(&device->paper, device->name, NULL);
    device->paper.buffer_type.iface.alloc_buffer = allocate;
    device->paper.device.iface.init_backend = open_stream;
    device->paper.device.iface.supports_op = runs;
    device->paper.device.iface.get_props = describe;
    device->paper.device.reg = backend;
    return &device->paper.device;
}

ggml_backend_reg_t ggml_backend_init(void);
__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void)
{
    static struct ggml_backend_reg backend = {
        GGML_BACKEND_API_VERSION,
        {.get_name = name_backend, .get_device_count = count_devices, .get_device = get_device}};
    return &backend;
}
