// Products with too few results to fill the card.

// 200 channels do not divide into the groups, and the prologue is not zero beyond them.
kix.problem @few_positions version 1 {
  %wide = kix.input f32[2, 208, 6, 7]
  %w = kix.parameter "w" f32[10, 200, 3, 3] uniform(-0.1, 0.1)
  %bias = kix.parameter "bias" f32[10] uniform(-1, 1)
  %x = kix.slice(%wide, axis = 1, end = 200)
  %active = kix.elementwise sigmoid(%x)
  %y = kix.conv(%active, %w, %bias, padding = 1)
  kix.output %y
}

kix.problem @grouped_and_transposed version 1 {
  %x = kix.input f32[1, 300, 5, 5]
  %w = kix.parameter "w" f32[8, 150, 3, 3] uniform(-0.1, 0.1)
  %v = kix.parameter "v" f32[300, 6, 4, 4] uniform(-0.1, 0.1)
  %y = kix.conv(%x, %w, none, stride = 2, groups = 2)
  %z = kix.conv_transpose(%x, %v, none, stride = 2, padding = 1)
  kix.output %y, %z
}

// Each norm takes all that came before, and the first part is an input.
kix.problem @dense_norms version 1 {
  %x = kix.input f32[3, 5, 6, 6]
  %w1 = kix.parameter "w1" f32[4, 5, 3, 3] uniform(-0.3, 0.3)
  %w2 = kix.parameter "w2" f32[3, 9, 3, 3] uniform(-0.3, 0.3)
  %n0 = kix.group_norm(%x, none, none, groups = 5)
  %a = kix.conv(%n0, %w1, none, padding = 1)
  %first = kix.cat(%x, %a, axis = 1)
  %spread = kix.reduction var(%first, axes = [0, 2, 3])
  %b = kix.conv(%first, %w2, none, padding = 1)
  %second = kix.cat(%x, %a, %b, axis = 1)
  %nested = kix.cat(%second, %b, axis = 1)
  %deviation = kix.reduction std(%nested, axes = [0, 2, 3])
  %across = kix.reduction var(%second, axes = [1])
  kix.output %spread, %deviation, %across
}

kix.problem @heads version 1 {
  %x = kix.input f32[6, 40]
  %w1 = kix.parameter "w1" f32[24, 40] uniform(-0.3, 0.3)
  %w2 = kix.parameter "w2" f32[9, 24] uniform(-0.3, 0.3)
  %w3 = kix.parameter "w3" f32[11, 24] uniform(-0.3, 0.3)
  %hidden = kix.linear(%x, %w1, none)
  %y = kix.linear(%hidden, %w2, none)
  %z = kix.linear(%hidden, %w3, none)
  kix.output %y, %z
}

kix.problem @narrow_modules version 1 {
  %x = kix.input f32[2, 40, 7, 9]
  %w1 = kix.parameter "w1" f32[20, 40, 1, 1] uniform(-0.3, 0.3)
  %w2 = kix.parameter "w2" f32[7, 40, 1, 1] uniform(-0.3, 0.3)
  %w3 = kix.parameter "w3" f32[12, 40, 1, 1] uniform(-0.3, 0.3)
  %b1 = kix.parameter "b1" f32[20] uniform(-1, 1)
  %b2 = kix.parameter "b2" f32[7] uniform(-1, 1)
  %v = kix.parameter "v" f32[9, 7, 3, 3] uniform(-0.3, 0.3)
  %a = kix.conv(%x, %w1, %b1)
  %reduced = kix.conv(%x, %w2, %b2)
  %b = kix.conv(%reduced, %v, none, padding = 1)
  %c = kix.conv(%x, %w3, none)
  %y = kix.cat(%a, %b, axis = 1)
  kix.output %y, %c
}

kix.problem @grey_image version 1 {
  %x = kix.input f32[3, 1, 20, 22]
  %w = kix.parameter "w" f32[6, 1, 5, 5] uniform(-0.3, 0.3)
  %features = kix.conv(%x, %w, none)
  %y = kix.pool max(%features, window = 2)
  kix.output %y
}

// Each step's output waits for no later step, and all are parts of one tensor.
kix.problem @steps version 1 {
  %h0 = kix.input f32[1, 6, 40]
  %w = kix.parameter "w" f32[40, 40] uniform(-0.3, 0.3)
  %v = kix.parameter "v" f32[24, 40] uniform(-0.3, 0.3)
  %h1 = kix.linear(%h0, %w, none)
  %y1 = kix.linear(%h1, %v, none)
  %h2 = kix.linear(%h1, %w, none)
  %y2 = kix.linear(%h2, %v, none)
  %h3 = kix.linear(%h2, %w, none)
  %y3 = kix.linear(%h3, %v, none)
  %y = kix.cat(%y1, %y2, %y3, axis = 0)
  kix.output %y
}
