# Who waits, at the Azure trace's own arrival times. Download it from github.com/Azure/AzurePublicDataset, then:
# python -m cupyengine simulate simulate/policies --set workload.trace=AzureLLMInferenceTrace_conv.csv
allocator: paged
num_blocks: 1024
max_model_len: 4096

workload: {trace: AzureLLMInferenceTrace_conv.csv, arrivals: trace}

matrix:
  scheduling: [fcfs, longest_prefix, priority, shortest_first]
