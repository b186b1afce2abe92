// KernelBench level 3, problem 13: DenseNet-121's transition layer, in training mode.
kix.problem @densenet121_transition version 1
    axes(batch_size = 128, num_input_features = 32, num_output_features = 64,
         height = 256, width = 256) {
  %x = kix.input f32[batch_size, num_input_features, height, width] uniform(0, 1)
  %scale = kix.parameter "transition.0.weight" f32[num_input_features] constant(1)
  %shift = kix.parameter "transition.0.bias" f32[num_input_features] constant(0)
  %mean = kix.state "transition.0.running_mean" f32[num_input_features] constant(0)
  %var = kix.state "transition.0.running_var" f32[num_input_features] constant(1)
  %batches = kix.state "transition.0.num_batches_tracked" i64[] constant(0)
  %weight = kix.parameter "transition.2.weight" f32[num_output_features, num_input_features, 1, 1]
      uniform(-1 / sqrt(num_input_features), 1 / sqrt(num_input_features))

  %next_batches = kix.elementwise add(%batches, 1)
  %normed, %next_mean, %next_var = kix.batch_norm(%x, %scale, %shift, %mean, %var)
  %active = kix.elementwise relu(%normed)
  %mixed = kix.conv(%active, %weight)
  %y = kix.pool avg(%mixed, window = 2, stride = 2)

  kix.update %mean to %next_mean
  kix.update %var to %next_var
  kix.update %batches to %next_batches
  kix.output %y
}
