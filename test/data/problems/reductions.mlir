// Reductions, scans, pools and normalisations.

kix.problem @reductions version 1 {
  %x = kix.input f32[3, 4, 1, 5]
  %1 = kix.reduction sum(%x, axes = [0, -1])
  %2 = kix.reduction prod(%x, axes = 1, keepdim = true)
  %3 = kix.reduction mean(%x, axes = [0, 1, 2, 3])
  %4 = kix.reduction logsumexp(%x, axes = 0)
  %5 = kix.reduction max(%x, axes = 2)
  %6 = kix.reduction min(%x, axes = [1, 3])
  %7 = kix.reduction argmax(%x, axes = [1, 3])
  %8 = kix.reduction argmin(%x, axes = 0, keepdim = true)
  %9 = kix.reduction var(%x, axes = 1)
  %10 = kix.reduction std(%x, axes = [0, 3], correction = 0)
  %11 = kix.reduction var(%x, axes = 2)
  %12 = kix.reduction sum(%x, axes = [])
  %13 = kix.reduction norm(%x, axes = 1, p = 0)
  %14 = kix.reduction norm(%x, axes = 1, p = 1)
  %15 = kix.reduction norm(%x, axes = 1, p = 2)
  %16 = kix.reduction norm(%x, axes = 1, p = 3)
  %17 = kix.reduction norm(%x, axes = 1, p = inf)
  %18 = kix.reduction norm(%x, axes = 1, p = -inf)
  %19 = kix.cumulative sum(%x, axis = 0)
  %20 = kix.cumulative prod(%x, axis = -1)
  %21 = kix.cumulative max(%x, axis = 1)
  %22 = kix.cumulative min(%x, axis = 3)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19,
      %20, %21, %22
}

kix.problem @integers version 1 {
  %n = kix.input i32[4, 5] uniform(-3, 4)
  %p = kix.input bool[4, 2] uniform(0, 2)
  %byte = kix.input u8[9] uniform(0, 256)
  %1 = kix.reduction sum(%n, axes = 0)
  %2 = kix.reduction argmax(%n, axes = 1)
  %3 = kix.reduction sum(%p, axes = 0)
  %4 = kix.reduction max(%p, axes = 1)
  %5 = kix.reduction min(%p, axes = 1)
  %6 = kix.reduction max(%byte, axes = 0)
  %7 = kix.cumulative sum(%p, axis = 0)
  kix.output %1, %2, %3, %4, %5, %6, %7
}

kix.problem @non_finite version 1 {
  %x = kix.literal(shape = [4, 3], values = [-2, nan, 5, -inf, -inf, -inf, -inf, 0, 0, 1, inf, 1])
  %1 = kix.reduction max(%x, axes = 1)
  %2 = kix.reduction min(%x, axes = 1)
  %3 = kix.reduction argmax(%x, axes = 1)
  %4 = kix.reduction argmin(%x, axes = 1)
  %5 = kix.reduction logsumexp(%x, axes = 1)
  %6 = kix.softmax(%x, axis = 1)
  %7 = kix.cumulative max(%x, axis = 1)
  kix.output %1, %2, %3, %4, %5, %6, %7
}

kix.problem @nothing version 1 {
  %x = kix.input f32[2, 0]
  %1 = kix.reduction sum(%x, axes = 1)
  %2 = kix.reduction prod(%x, axes = 1)
  %3 = kix.reduction mean(%x, axes = 1)
  %4 = kix.reduction var(%x, axes = 1)
  %5 = kix.reduction norm(%x, axes = 1)
  %6 = kix.reduction logsumexp(%x, axes = 1)
  %7 = kix.softmax(%x, axis = 1)
  kix.output %1, %2, %3, %4, %5, %6, %7
}

kix.problem @pools version 1 {
  %x = kix.input f32[2, 2, 6, 7] uniform(-2, -1)
  %line = kix.input f32[1, 2, 3]
  %volume = kix.input bf16[1, 1, 4, 5, 4]
  %1 = kix.pool max(%x, window = 3, stride = 2, padding = 1)
  %2 = kix.pool max(%x, window = [2, 3], stride = [3, 1], dilation = 2, ceil_mode = true)
  %3 = kix.pool avg(%x, window = 2)
  %4 = kix.pool avg(%x, window = 3, stride = 2, padding = 1, ceil_mode = true)
  %5 = kix.pool avg(%x, window = 3, stride = 2, padding = 1, ceil_mode = true, count_include_pad =
      false)
  %6 = kix.pool avg(%x, window = 3, divisor = 2)
  %7 = kix.pool avg(%line, window = 2, padding = 1, ceil_mode = true)
  %8 = kix.pool max(%volume, window = 2)
  %9 = kix.adaptive_pool avg(%x, size = 1)
  %10 = kix.adaptive_pool avg(%x, size = [4, 3])
  %11 = kix.adaptive_pool max(%x, size = [3, 10])
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11
}

kix.problem @normalisations version 1 {
  %x = kix.input f32[2, 6, 5] uniform(3, 4)
  %w = kix.input f32[6]
  %b = kix.input f32[6]
  %row = kix.input f32[5]
  %plane = kix.input f32[6, 5]
  %brain = kix.input bf16[2, 6, 5]
  %1 = kix.softmax(%x, axis = 1)
  %2 = kix.softmax(%brain, axis = -1, log = true)
  %3 = kix.batch_norm(%x)
  %spread = kix.elementwise exp(%b)
  %4 = kix.batch_norm(%x, none, %b, %w, %spread, training = false, eps = 0.1)
  %y, %mean, %var = kix.batch_norm(%brain, %w, %b, %w, %spread, momentum = 0.3)
  %8 = kix.layer_norm(%x, %plane, %plane, axis = 1)
  %9 = kix.layer_norm(%x, %row, rms = true, eps = 1e-6)
  %10 = kix.group_norm(%x, %w, %b, groups = 2)
  %11 = kix.group_norm(%brain, groups = 6)
  kix.output %1, %2, %3, %4, %y, %mean, %var, %8, %9, %10, %11
}
