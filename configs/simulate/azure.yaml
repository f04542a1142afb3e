# Download the trace from github.com/Azure/AzurePublicDataset, then:
# python -m cupyengine simulate simulate/azure --set workload.trace=AzureLLMInferenceTrace_conv.csv
block_size: 16
num_blocks: 4096
max_model_len: 4096

workload: {trace: AzureLLMInferenceTrace_conv.csv}

matrix:
  allocator: [{name: contiguous, reserve: max}, paged]
