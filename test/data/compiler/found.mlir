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
