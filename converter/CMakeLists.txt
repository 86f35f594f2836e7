# Lays out what `berth pull` needs to convert safetensors, where src/pull/convert.c looks for it.
set(folder ${PROJECT_BINARY_DIR}/share/berth/converter)
configure_file(environment.yml ${folder}/environment.yml COPYONLY)
configure_file(convert_safely.py ${folder}/convert_safely.py COPYONLY)
configure_file(convert_header.py ${folder}/convert_header.py COPYONLY)

set(source ${BERTH_LLAMACPP_SOURCE})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source}/convert_hf_to_gguf.py)
file(REMOVE_RECURSE ${folder}/llama.cpp)
file(COPY ${source}/LICENSE ${source}/convert_hf_to_gguf.py ${source}/conversion
     DESTINATION ${folder}/llama.cpp PATTERN __pycache__ EXCLUDE)
file(COPY ${source}/gguf-py/gguf DESTINATION ${folder}/llama.cpp/gguf-py PATTERN __pycache__ EXCLUDE)
file(COPY ${source}/models/templates ${source}/models/ggml-vocab-gpt-neox.gguf
     ${source}/models/ggml-vocab-llama-spm.gguf DESTINATION ${folder}/llama.cpp/models)

# It finds llama.cpp's libraries beside it, where the engine puts them. A static build has none.
file(GLOB quantizer CONFIGURE_DEPENDS ${BERTH_LLAMACPP_BUILD}/bin/*llama-quantize*)
file(COPY ${quantizer} DESTINATION ${PROJECT_BINARY_DIR}/lib/berth/llamacpp)
