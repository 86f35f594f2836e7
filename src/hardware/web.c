#include "hardware/probes.h"

#ifdef __EMSCRIPTEN__
#include <emscripten.h>
#endif

RuntimeSet web_runtimes(void)
{
    RuntimeSet runtimes = 0;
#ifdef __wasm_simd128__
    runtimes |= RUNTIME_BIT(WASM_SIMD); /* A browser without it refuses the whole module. */
#endif
#ifdef __EMSCRIPTEN__
    /* navigator.gpu exists with no adapter too, and asking for one is asynchronous. So the page
     * asks, and hands over the device in Emscripten's usual way. */
    if (EM_ASM_INT({ return !!Module["preinitializedWebGPUDevice"]; })) {
        runtimes |= RUNTIME_BIT(WEBGPU);
    }
#endif
    return runtimes;
}
