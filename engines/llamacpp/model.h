/* The ABI's operations on a loaded model and its streams. */
#pragma once

#include <berth/plugin.h>

berth_engine_model *model_load(berth_bytes spec, berth_reply *reply);
void model_unload(berth_engine_model *model);
void model_report(berth_engine_model *model, berth_reply *reply);
void model_trim(berth_engine_model *model);
void model_limit_threads(berth_engine_model *model, uint32_t threads);

berth_engine_stream *stream_open(berth_engine_model *model, berth_bytes request, berth_sink *sink,
                                 berth_reply *reply);
void stream_resume(berth_engine_stream *stream);
void stream_cancel(berth_engine_stream *stream);
void stream_close(berth_engine_stream *stream);
