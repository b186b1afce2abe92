// Graphs on which a wrong fusion or rewrite gives wrong values.

kix.problem @epilogues version 1 {
  %x = kix.input f32[2, 6, 5]
  %w = kix.input f32[5, 4]
  %bias = kix.input f32[4]
  %y = kix.matmul(%x, %w)
  %shifted = kix.elementwise add(%y, %bias)
  %gated = kix.elementwise silu(%shifted)
  %split = kix.reshape(%gated, shape = [2, 3, 2, 4])
  %turned = kix.permute(%split, order = [3, 0, 2, 1])
  %joined = kix.reshape(%turned, shape = [8, 6])
  %flipped = kix.flip(%y, axes = [1])
  %mirrored = kix.elementwise sub(%y, %flipped)
  %uneven = kix.reshape(%shifted, shape = [3, 16])
  kix.output %joined, %y, %flipped, %mirrored, %uneven, %y, %x
}

// The sum could join the first product only by waiting for the second, which waits for the first.
kix.problem @residual version 1 {
  %x = kix.input f32[5, 6]
  %w = kix.input f32[6, 6]
  %first = kix.matmul(%x, %w)
  %active = kix.elementwise tanh(%first)
  %total = kix.reduction sum(%active, axes = 0, keepdim = true)
  %second = kix.matmul(%active, %w)
  %sum = kix.elementwise add(%first, %second)
  %scaled = kix.elementwise mul(%sum, %total)
  kix.output %scaled
}

// Padding must stay zero, whatever is inlined beneath it.
kix.problem @padded_prologue version 1 {
  %x = kix.input f32[1, 2, 5, 7]
  %w = kix.input f32[3, 2, 3, 3]
  %inner = kix.slice(%x, axis = 3, start = 1, end = -1)
  %raised = kix.elementwise add(%inner, 3)
  %a = kix.conv(%inner, %w, padding = 1)
  %b = kix.conv(%raised, %w, padding = 2, stride = 3)
  %c = kix.pool avg(%raised, window = 2, padding = 1)
  kix.output %a, %b, %c
}

kix.problem @hoisted_sums version 1 {
  %x = kix.input f32[2, 3, 7, 9]
  %point = kix.input f32[5, 3, 1, 1]
  %wide = kix.input f32[5, 3, 3, 3]
  %bias = kix.input f32[5]
  %rows = kix.input f32[4, 9]
  %weight = kix.input f32[40, 9]
  %1 = kix.conv(%x, %point, %bias)
  %pooled = kix.pool avg(%1, window = [2, 3])
  %2 = kix.conv(%x, %wide, %bias, padding = 1)
  %halved = kix.elementwise div(%2, -3)
  %mean = kix.reduction mean(%halved, axes = [2, 3])
  %3 = kix.linear(%rows, %weight)
  %sum = kix.reduction sum(%3, axes = 1)
  %4 = kix.conv(%x, %point, %bias, stride = 2)
  %padded = kix.pool avg(%4, window = 3, padding = 1)
  kix.output %pooled, %mean, %sum, %padded
}

kix.problem @narrowed version 1 {
  %x = kix.input f32[3, 20, 4]
  %w = kix.input f32[5, 4]
  %bias = kix.input f32[5]
  %y = kix.linear(%x, %w, %bias)
  %part = kix.slice(%y, axis = 1, start = 5, end = 8)
  %padded = kix.pad constant(%part, before = [2, 0], after = [2, 0])
  kix.output %padded
}

kix.problem @gathered version 1 {
  %x = kix.input f32[4, 6]
  %places = kix.input i64[5, 2] uniform(-30, 30)
  %lower = kix.triangle lower(%x)
  %count = kix.iota(length = 6, dtype = "f32")
  %sum = kix.elementwise add(%lower, %count)
  %turned = kix.permute(%sum, order = [1, 0])
  %flat = kix.reshape(%turned, shape = [24])
  %y = kix.take(%flat, %places)
  kix.output %y
}

// Each state is read, by the output or by another update, as it was before the call.
kix.problem @states version 1 {
  %x = kix.input f32[700]
  %reversed = kix.state "reversed" f32[700] uniform(0, 1)
  %left = kix.state "left" f32[1, 3] uniform(0, 1)
  %right = kix.state "right" f32[1, 3] uniform(1, 2)
  %sum = kix.state "sum" f32[700] uniform(0, 1)
  %count = kix.state "count" i64[] constant(7)
  %flipped = kix.flip(%reversed, axes = 0)
  %next_reversed = kix.elementwise add(%reversed, %flipped)
  %next_sum = kix.elementwise add(%sum, %x)
  %next_count = kix.elementwise add(%count, 1)
  %y = kix.elementwise mul(%sum, %count)
  kix.update %reversed to %next_reversed
  kix.update %left to %right
  kix.update %right to %left
  kix.update %sum to %next_sum
  kix.update %count to %next_count
  kix.output %y, %next_sum, %left
}

kix.problem @rows_in_sequence version 1 {
  %x = kix.input f32[3, 8, 10]
  %w = kix.input f32[8]
  %normed = kix.group_norm(%x, %w, %w, groups = 2)
  %groups = kix.reshape(%normed, shape = [6, 40])
  %shares = kix.softmax(%groups, axis = 1)
  %best = kix.reduction argmax(%shares, axes = 1)
  %across = kix.softmax(%shares, axis = 0)
  kix.output %shares, %best, %across
}

// Each concatenation is the start of the next. Padding must stay zero beside a part.
kix.problem @dense_block version 1 {
  %x = kix.input f32[2, 5, 20]
  %w1 = kix.input f32[3, 5]
  %w2 = kix.input f32[4, 8]
  %a = kix.matmul(%w1, %x)
  %active = kix.elementwise tanh(%a)
  %both = kix.cat(%x, %active, axis = 1)
  %b = kix.matmul(%w2, %both)
  %all = kix.cat(%x, %active, %b, axis = 1)
  %padded = kix.pad constant(%active, before = [0, 2, 0], after = [0, 1, 0])
  %twice = kix.cat(%b, %active, %b, axis = 1)
  %nested = kix.cat(%twice, %twice, axis = 2)
  kix.output %all, %padded, %nested
}

kix.problem @sum_with_offsets version 1 {
  %x = kix.input f32[6, 5]
  %w = kix.input f32[40, 5]
  %bias = kix.input f32[40]
  %scale = kix.input f32[6, 1]
  %y = kix.linear(%x, %w, %bias)
  %scaled = kix.elementwise mul(%y, %scale)
  %rest = kix.elementwise sub(%bias, %scaled)
  %total = kix.reduction sum(%rest, axes = 1)
  kix.output %total
}
