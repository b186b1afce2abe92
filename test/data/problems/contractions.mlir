// Matmuls, convolutions, attention and recurrences.

kix.problem @matmuls version 1 {
  %a = kix.input f32[2, 1, 3, 5]
  %b = kix.input f32[4, 5, 1]
  %w = kix.input f32[7, 5]
  %bias = kix.input f32[7]
  %v = kix.input f32[5]
  %1 = kix.matmul(%a, %b)
  %2 = kix.linear(%a, %w, %bias)
  %3 = kix.linear(%v, %w)
  kix.output %1, %2, %3
}

kix.problem @other_types version 1 {
  %a = kix.input bf16[3, 9]
  %w = kix.input bf16[4, 9]
  %bias = kix.input bf16[4]
  %wide = kix.input f64[3, 3]
  %1 = kix.linear(%a, %w, %bias)
  %2 = kix.matmul(%wide, %wide)
  kix.output %1, %2
}

kix.problem @empty version 1 {
  %a = kix.input f32[2, 0]
  %b = kix.input f32[0, 3]
  %c = kix.input f32[3, 2]
  %1 = kix.matmul(%a, %b)
  %2 = kix.matmul(%b, %c)
  kix.output %1, %2
}

kix.problem @convolutions version 1 {
  %x = kix.input f32[2, 4, 7, 6]
  %dense = kix.input f32[3, 4, 3, 2]
  %bias = kix.input f32[3]
  %grouped = kix.input f32[6, 2, 2, 3]
  %narrowing = kix.input f32[2, 2, 1, 1]
  %depthwise = kix.input f32[4, 1, 3, 3]
  %doubling = kix.input f32[8, 1, 1, 3]
  %1 = kix.conv(%x, %dense, %bias, stride = [2, 1], padding = [1, 2], dilation = [1, 3])
  %2 = kix.conv(%x, %grouped, groups = 2, stride = 2)
  %3 = kix.conv(%x, %narrowing, groups = 2, padding = 1)
  %4 = kix.conv(%x, %depthwise, groups = 4, padding = 1)
  %5 = kix.conv(%x, %doubling, groups = 4)
  kix.output %1, %2, %3, %4, %5
}

kix.problem @volumes version 1 {
  %x = kix.input f16[1, 2, 3, 4, 3]
  %w = kix.input f16[2, 2, 3, 2, 3]
  %1 = kix.conv(%x, %w, padding = 1)
  %2 = kix.conv_transpose(%x, %w, stride = 2, padding = 1, output_padding = 1)
  kix.output %1, %2
}

kix.problem @transposed_lines version 1 {
  %x = kix.input f32[2, 2, 5]
  %w = kix.input f32[2, 3, 5]
  %point = kix.input f32[2, 3, 1]
  %bias = kix.input f32[3]
  %1 = kix.conv_transpose(%x, %w, stride = 1, dilation = 3, padding = 2, output_padding = 2)
  %2 = kix.conv_transpose(%x, %w, stride = 2, dilation = 1, padding = 0, output_padding = 1)
  %3 = kix.conv_transpose(%x, %w, stride = 2, dilation = 2, padding = 3, output_padding = 1)
  %4 = kix.conv_transpose(%x, %w, stride = 3, dilation = 2, padding = 1, output_padding = 2)
  %5 = kix.conv_transpose(%x, %w, stride = 4, dilation = 6, padding = 5, output_padding = 4)
  %6 = kix.conv_transpose(%x, %w, stride = 5, dilation = 3, padding = 0, output_padding = 0)
  %7 = kix.conv_transpose(%x, %w, stride = 7, dilation = 1, padding = 6, output_padding = 3)
  %8 = kix.conv_transpose(%x, %w, stride = 3, dilation = 1, padding = 8, output_padding = 0)
  %9 = kix.conv_transpose(%x, %point, %bias, stride = 3, padding = 1)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9
}

kix.problem @transposed_planes version 1 {
  %x = kix.input f32[1, 4, 3, 4]
  %w = kix.input f32[4, 3, 4, 3]
  %bias = kix.input f32[6]
  %depthwise = kix.input f32[4, 1, 2, 3]
  %1 = kix.conv_transpose(%x, %w, stride = [2, 1], padding = 1)
  %2 = kix.conv_transpose(%x, %w, %bias, stride = [3, 2], groups = 2)
  %3 = kix.conv_transpose(%x, %w, groups = 2)
  %4 = kix.conv_transpose(%x, %depthwise, stride = 2, groups = 4)
  kix.output %1, %2, %3, %4
}

kix.problem @attention version 1 {
  %q = kix.input f32[2, 4, 3, 5]
  %k = kix.input f32[2, 2, 6, 5]
  %v = kix.input f32[2, 2, 6, 3]
  %bias = kix.input f32[4, 1, 6]
  %rows = kix.input bool[2, 1, 3, 1] uniform(0, 2)
  %brain = kix.input bf16[1, 2, 5, 4]
  %1 = kix.attention(%q, %k, %v, causal = true)
  %2 = kix.attention(%q, %k, %v, %bias, scale = 0.3)
  %3 = kix.attention(%q, %k, %v, %rows)
  %4 = kix.attention(%brain, %brain, %brain)
  kix.output %1, %2, %3, %4
}

kix.problem @lstm version 1 {
  %x = kix.input f32[2, 3, 5] uniform(-1, 1)
  %h = kix.input f32[4, 2, 4]
  %c = kix.input f32[4, 2, 4]
  %wi0 = kix.input f32[16, 5] uniform(-0.5, 0.5)
  %wh0 = kix.input f32[16, 4] uniform(-0.5, 0.5)
  %wi1 = kix.input f32[16, 5] uniform(-0.5, 0.5)
  %wh1 = kix.input f32[16, 4] uniform(-0.5, 0.5)
  %wi2 = kix.input f32[16, 8] uniform(-0.5, 0.5)
  %wh2 = kix.input f32[16, 4] uniform(-0.5, 0.5)
  %wi3 = kix.input f32[16, 8] uniform(-0.5, 0.5)
  %wh3 = kix.input f32[16, 4] uniform(-0.5, 0.5)
  %y, %hn, %cn = kix.rnn lstm(%x, %h, %c, %wi0, %wh0, %wi1, %wh1, %wi2, %wh2, %wi3, %wh3, bias =
      false, bidirectional = true, batch_first = true)
  kix.output %y, %hn, %cn
}

kix.problem @gru version 1 {
  %x = kix.input f32[3, 2, 5] uniform(-1, 1)
  %h = kix.input f32[2, 2, 4]
  %wi0 = kix.input f32[12, 5] uniform(-0.5, 0.5)
  %wh0 = kix.input f32[12, 4] uniform(-0.5, 0.5)
  %bi0 = kix.input f32[12] uniform(-0.5, 0.5)
  %bh0 = kix.input f32[12] uniform(-0.5, 0.5)
  %wi1 = kix.input f32[12, 5] uniform(-0.5, 0.5)
  %wh1 = kix.input f32[12, 4] uniform(-0.5, 0.5)
  %bi1 = kix.input f32[12] uniform(-0.5, 0.5)
  %bh1 = kix.input f32[12] uniform(-0.5, 0.5)
  %y, %hn = kix.rnn gru(%x, %h, none, %wi0, %wh0, %bi0, %bh0, %wi1, %wh1, %bi1, %bh1, bidirectional
      = true)
  kix.output %y, %hn
}

kix.problem @elman version 1 {
  %x = kix.input f16[3, 2, 5] uniform(-1, 1)
  %h = kix.input f16[2, 2, 4]
  %wi0 = kix.input f16[4, 5] uniform(-0.5, 0.5)
  %wh0 = kix.input f16[4, 4] uniform(-0.5, 0.5)
  %bi0 = kix.input f16[4] uniform(-0.5, 0.5)
  %bh0 = kix.input f16[4] uniform(-0.5, 0.5)
  %wi1 = kix.input f16[4, 4] uniform(-0.5, 0.5)
  %wh1 = kix.input f16[4, 4] uniform(-0.5, 0.5)
  %bi1 = kix.input f16[4] uniform(-0.5, 0.5)
  %bh1 = kix.input f16[4] uniform(-0.5, 0.5)
  %y, %hn = kix.rnn tanh(%x, %h, none, %wi0, %wh0, %bi0, %bh0, %wi1, %wh1, %bi1, %bh1)
  kix.output %y, %hn
}

kix.problem @rectified version 1 {
  %x = kix.input f32[2, 3, 5] uniform(-1, 1)
  %h = kix.input f32[1, 2, 4]
  %wi0 = kix.input f32[4, 5] uniform(-0.5, 0.5)
  %wh0 = kix.input f32[4, 4] uniform(-0.5, 0.5)
  %bi0 = kix.input f32[4] uniform(-0.5, 0.5)
  %bh0 = kix.input f32[4] uniform(-0.5, 0.5)
  %y, %hn = kix.rnn relu(%x, %h, none, %wi0, %wh0, %bi0, %bh0, batch_first = true)
  kix.output %y, %hn
}
