// RUN: kix-opt %s --split-input-file --verify-diagnostics --kix-specialize

// expected-error @+1 {{has format version 2, but this kix reads version 1}}
kix.problem @from_the_future version 2 {}

// -----

kix.problem @unknown_axis version 1 axes(n = 4) {
  // expected-error @+1 {{uses the unknown axis 'm'}}
  %x = kix.input f32[m]
  kix.output %x
}

// -----

kix.problem @fractional_extent version 1 axes(n = 4) {
  // expected-error @+1 {{expects whole extents, got [1.3333333333333333], with n = 4}}
  %x = kix.input f32[n / 3]
  kix.output %x
}

// -----

kix.problem @negative_extent version 1 axes(n = 4) {
  // expected-error @+1 {{has a negative extent in [-1]}}
  %x = kix.input f32[n - 5]
  kix.output %x
}

// -----

kix.problem @overflow version 1 axes(n = 4) {
  // expected-error @+1 {{is too large}}
  %x = kix.input f32[4294967296, 4294967296]
  kix.output %x
}

// -----

kix.problem @division_by_zero version 1 axes(n = 4) {
  // expected-error @+1 {{divides by zero in n / (n - 4)}}
  %x = kix.input f32[n / (n - 4)]
  kix.output %x
}

// -----

kix.problem @unknown_function version 1 axes(n = 4) {
  // expected-error @+1 {{expected sqrt(a)}}
  %x = kix.input f32[log(n)]
  kix.output %x
}

// -----

kix.problem @unknown_type version 1 axes(n = 4) {
  // expected-error @+1 {{expected an element type and a shape}}
  %x = kix.input float[n]
  kix.output %x
}

// -----

kix.problem @reversed_bounds version 1 axes(n = 4) {
  // expected-error @+1 {{expects uniform bounds in order}}
  %x = kix.input f32[n] uniform(n, 0)
  kix.output %x
}

// -----

kix.problem @key_is_a_path version 1 axes(n = 4) {
  // expected-error @+1 {{expects a key that can name a file}}
  %x = kix.parameter "../w" f32[n]
  kix.output %x
}

// -----

kix.problem @key_twice version 1 axes(n = 4) {
  %w = kix.parameter "w" f32[n]
  // expected-error @+1 {{'w' is not the first port of that name}}
  %x = kix.state "w" f32[n]
  kix.output %x
}

// -----

kix.problem @unknown_attribute version 1 axes(n = 4) {
  %a = kix.input f32[n]
  // expected-error @+1 {{has no attribute 'dim'; it has axis, log}}
  %x = kix.softmax(%a, dim = 0)
  kix.output %x
}

// -----

kix.problem @missing_attribute version 1 axes(n = 4) {
  %a = kix.input f32[n]
  // expected-error @+1 {{requires attribute 'axis'}}
  %x = kix.softmax(%a)
  kix.output %x
}

// -----

kix.problem @wrong_kind_of_attribute version 1 axes(n = 4) {
  %a = kix.input f32[n]
  // expected-error @+1 {{'axis' failed to satisfy constraint: a number}}
  %x = kix.softmax(%a, axis = true)
  kix.output %x
}

// -----

kix.problem @axis_out_of_range version 1 axes(n = 4) {
  %a = kix.input f32[n]
  // expected-error @+1 {{expects 'axis' within a rank of 1, got 1}}
  %x = kix.softmax(%a, axis = 1)
  kix.output %x
}

// -----

kix.problem @unknown_elementwise version 1 axes(n = 4) {
  %a = kix.input f32[n]
  // expected-error @+1 {{has no function "rleu"}}
  %x = kix.elementwise rleu(%a)
  kix.output %x
}

// -----

kix.problem @too_few_arguments version 1 axes(n = 4) {
  %a = kix.input f32[n]
  // expected-error @+1 {{expects 2 arguments for "add", got 1}}
  %x = kix.elementwise add(%a)
  kix.output %x
}

// -----

kix.problem @absent_operand version 1 axes(n = 4) {
  %a = kix.input f32[n, n]
  // expected-error @+1 {{expected a tensor in place of 'none'}}
  %x = kix.linear(%a, none, %a)
  kix.output %x
}

// -----

kix.problem @broadcast version 1 axes(n = 4) {
  %a = kix.input f32[n]
  %b = kix.input f32[3]
  // expected-error @+1 {{cannot broadcast [4] with [3]}}
  %x = kix.elementwise add(%a, %b)
  kix.output %x
}

// -----

kix.problem @matmul version 1 axes(n = 4) {
  %a = kix.input f32[n, 3]
  // expected-error @+1 {{cannot multiply f32[4, 3] by f32[4, 3]}}
  %x = kix.matmul(%a, %a)
  kix.output %x
}

// -----

kix.problem @window version 1 axes(n = 4) {
  %a = kix.input f32[1, 1, n]
  // expected-error @+1 {{has a window of 5 over a padded extent of 4}}
  %x = kix.pool avg(%a, window = 5)
  kix.output %x
}

// -----

kix.problem @one_value_a_channel version 1 axes(n = 4) {
  %a = kix.input f32[1, n]
  // expected-error @+1 {{expects more than one value for each channel}}
  %x = kix.batch_norm(%a)
  kix.output %x
}

// -----

kix.problem @results version 1 axes(n = 4) {
  %a = kix.input f32[n, n]
  %b = kix.input f32[n]
  // expected-error @+1 {{has 3 results, not 1}}
  %x = kix.batch_norm(%a, none, none, %b, %b)
  kix.output %x
}

// -----

kix.problem @constant_of_an_input version 1 axes(n = 4) {
  %a = kix.input f32[n]
  %b = kix.flip(%a, axes = 0)
  // expected-error @+1 {{depends on an input, a parameter or a state}}
  %x = kix.constant(%b)
  kix.output %x
}

// -----

kix.problem @update_of_an_input version 1 axes(n = 4) {
  %x = kix.input f32[n]
  // expected-error @+1 {{can update only a kix.state}}
  kix.update %x to %x
  kix.output %x
}

// -----

kix.problem @update_to_another_type version 1 axes(n = 4) {
  %s = kix.state "s" f32[n]
  %x = kix.input f16[n]
  // expected-error @+1 {{cannot update f32[4] to f16[4]}}
  kix.update %s to %x
  kix.output %x
}
