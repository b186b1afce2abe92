// Failures that kix-fuzz found, reduced. Each problem is followed by the settings under which it failed.

// A subtraction was fused with the product before it, so x - x was not 0.
kix.problem @deviation_of_one_product version 1 {
  %x = kix.input f32[1, 19, 5]
  %scale = kix.parameter "scale" f32[19, 1] uniform(-1, 1)
  %scaled = kix.elementwise mul(%x, %scale)
  %y = kix.reduction std(%scaled, axes = 0, correction = 0)
  kix.output %y
}
// with {"precision": "eager", "sms": 132, "schedule": {}}

// For the same reason the largest term's exponential overflowed.
kix.problem @softmax_of_huge_products version 1 {
  %x = kix.input f32[9, 40]
  %scaled = kix.elementwise mul(%x, 3e12)
  %y = kix.softmax(%scaled, axis = 1)
  kix.output %y
}
// with {"precision": "eager", "sms": 132, "schedule": {}}

// The map after the fold does not read the fold's input, which crashed the resident family.
kix.problem @sum_scales_another_tensor version 1 {
  %x = kix.input f32[300]
  %weight = kix.parameter "weight" f32[1, 5] uniform(-1, 1)
  %sum = kix.reduction sum(%x, axes = 0)
  %one = kix.reshape(%sum, shape = [1, 1])
  %y = kix.matmul(%one, %weight)
  kix.output %y
}
// with {"precision": "eager", "sms": 132, "schedule": {}}

// Keys under a finite mask were skipped, though a row that is all masked weighs them equally.
kix.problem @row_under_a_finite_mask version 1 {
  %queries = kix.input f32[72, 54]
  %keys = kix.input f32[54, 98]
  %values = kix.input f32[98, 97]
  %ones = kix.fill(shape = [72, 98], value = 1)
  %upper = kix.triangle upper(%ones, diagonal = -1)
  %hidden = kix.constant(%upper)
  %seen = kix.elementwise eq(%hidden, 0)
  %products = kix.matmul(%queries, %keys)
  %scores = kix.elementwise mul(%products, 0.125)
  %masked = kix.elementwise where(%seen, %scores, -1e4)
  %weights = kix.softmax(%masked, axis = 1)
  %y = kix.matmul(%weights, %values)
  kix.output %y
}
// with {"precision": "fp32", "sms": 132, "schedule": {}}

// A slot was freed with no fence, though only a masked store had used what was read from it.
kix.problem @masked_store_after_a_read version 1 {
  %t2 = kix.input f32[1, 13, 4, 2] uniform(0.0, 1.0)
  %t3 = kix.input f32[1, 13, 4, 2] uniform(0.0, 1.0)
  %t4 = kix.input f32[13, 4, 4] uniform(0.0, 1.0)
  %t5 = kix.input f32[1, 13, 4, 2] uniform(0.0, 1.0)
  %t6 = kix.attention(%t5, %t2, %t3, %t4, causal = false, scale = 0.7071067811865475)
  kix.output %t6
}
// with {"precision":"eager","schedule":{"graph":{"0.attention.contract2:chain":false},"regions":{"0.attention.contract2":{"restage":true,"turns":true}},"version":1},"sms":3}

// The zero weights of a phase met a NaN, which the check did not allow for.
kix.problem @nan_beside_a_phase version 1 {
  %weight = kix.parameter "weight" f32[1, 8, 3, 2, 2] uniform(-0.3, 0.3)
  %chosen = kix.input bool[3, 3] uniform(0, 2)
  %x = kix.input f32[1, 1, 2, 3, 3]
  %nan = kix.reduction std(%x, axes = 0, keepdim = true)
  %some = kix.elementwise where(%chosen, %nan, -1.5)
  %y = kix.conv_transpose(%some, %weight, output_padding = [1, 0, 1], padding = 1, stride = [3, 3, 2])
  kix.output %y
}
// with {"precision": "fp32", "sms": 3, "schedule": {}}

// A sum was moved before a convolution of few weights, and its rounding stood out.
kix.problem @sum_after_few_weights version 1 {
  %t8 = kix.parameter "p3" f32[3, 2, 2, 1, 3] uniform(-0.2886751345948129, 0.2886751345948129)
  %t9 = kix.parameter "p4" f32[3] uniform(-1.0, 1.0)
  %t7 = kix.input f32[16, 2, 10, 7, 1] uniform(0.0, 1.0)
  %t10 = kix.conv(%t7, %t8, %t9, dilation = [1, 1, 1], groups = 1, padding = [0, 1, 1], stride = [1, 2, 2])
  %t11 = kix.reduction sum(%t10, axes = [2], correction = 0, keepdim = false, p = 2)
  kix.output %t11
}
// with {"precision":"tf32","schedule":{"graph":{},"regions":{},"version":1},"sms":16}

// A copy within a joined buffer read past its part, into the one that it wrote.
kix.problem @norm_joined_twice version 1 {
  %t0 = kix.input f32[5, 33, 4] uniform(0.0, 1.0)
  %t1 = kix.parameter "p1" f32[33] uniform(-1.0, 1.0)
  %t2 = kix.parameter "p2" f32[33] uniform(-1.0, 1.0)
  %t3 = kix.group_norm(%t0, %t1, %t2, eps = 1e-05, groups = 11)
  %t4 = kix.elementwise add(%t3, %t3, dtype = f32)
  %t7 = kix.cat(%t4, %t4, axis = 0)
  kix.output %t7
}
// with {"precision":"tf32","schedule":{"graph":{"1.elementwise.map:resident":true,"2.cat.map:join":true},"regions":{},"version":1},"sms":3}

// The same, in a copy that is not the last part.
kix.problem @softmax_joined_twice version 1 {
  %t0 = kix.input f32[132, 7] uniform(0.0, 1.0)
  %t2 = kix.input f32[4, 7] uniform(0.0, 1.0)
  %t1 = kix.softmax(%t0, axis = 1, log = true)
  %t3 = kix.cat(%t1, %t1, %t2, axis = 0)
  kix.output %t3
}
// with {"precision":"eager","schedule":{"graph":{"0.softmax.map:resident":true,"1.cat.map:join":true},"regions":{},"version":1},"sms":132}

// A normal draw near zero had the absolute error of a cosine's rounded argument.
kix.problem @large_multiple_of_normal_draws version 1 {
  %seed = kix.state "seed" i64[] constant(0.0)
  %draws = kix.random normal(%seed, shape = [64, 1024], stream = 1)
  %y = kix.elementwise mul(%draws, 10000)
  kix.output %y
}
// with {"precision": "eager", "sms": 132, "schedule": {}}

// A convolution reads one part of a joined buffer, halo included, and writes the next.
kix.problem @dense_block version 1 {
  %x = kix.input f32[2, 8, 13, 12]
  %a = kix.parameter "a" f32[16, 8, 3, 3] uniform(-0.2, 0.2)
  %b = kix.parameter "b" f32[16, 16, 3, 3] uniform(-0.2, 0.2)
  %c = kix.parameter "c" f32[8, 32, 3, 3] uniform(-0.2, 0.2)
  %first = kix.conv(%x, %a, padding = 1)
  %second = kix.conv(%first, %b, padding = 1)
  %both = kix.cat(%first, %second, axis = 1)
  %y = kix.conv(%both, %c, padding = 1)
  kix.output %y
}
// with {"precision": "eager", "sms": 132, "schedule": {}}
