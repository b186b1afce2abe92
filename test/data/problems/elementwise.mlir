// Each function of kix.elementwise, and its conversions.

kix.problem @unary version 1 {
  %drawn = kix.input f32[9] uniform(-4, 4)
  %edges = kix.literal(shape = 9, values = [0, 0.5, 1.5, -2.5, 100, -100, inf, -inf, nan])
  %x = kix.cat(%drawn, %edges)
  %1 = kix.elementwise neg(%x)
  %2 = kix.elementwise abs(%x)
  %3 = kix.elementwise sign(%x)
  %4 = kix.elementwise floor(%x)
  %5 = kix.elementwise ceil(%x)
  %6 = kix.elementwise trunc(%x)
  %7 = kix.elementwise round(%x)
  %8 = kix.elementwise exp(%x)
  %9 = kix.elementwise exp2(%x)
  %10 = kix.elementwise expm1(%x)
  %11 = kix.elementwise log(%x)
  %12 = kix.elementwise log2(%x)
  %13 = kix.elementwise log1p(%x)
  %14 = kix.elementwise sqrt(%x)
  %15 = kix.elementwise rsqrt(%x)
  %16 = kix.elementwise reciprocal(%x)
  %17 = kix.elementwise sin(%x)
  %18 = kix.elementwise cos(%x)
  %19 = kix.elementwise tan(%x)
  %20 = kix.elementwise atan(%x)
  %21 = kix.elementwise tanh(%x)
  %22 = kix.elementwise erf(%x)
  %23 = kix.elementwise sigmoid(%x)
  %24 = kix.elementwise relu(%x)
  %25 = kix.elementwise gelu(%x)
  %26 = kix.elementwise gelu_tanh(%x)
  %27 = kix.elementwise silu(%x)
  %28 = kix.elementwise mish(%x)
  %29 = kix.elementwise hardsigmoid(%x)
  %30 = kix.elementwise hardswish(%x)
  %31 = kix.elementwise log_sigmoid(%x)
  %32 = kix.elementwise isnan(%x)
  %33 = kix.elementwise isinf(%x)
  %34 = kix.elementwise clamp(%x, -1, 2)
  %35 = kix.elementwise elu(%x, 1.5, 1.25, 0.5)
  %36 = kix.elementwise softplus(%x, 2, 3)
  %37 = kix.elementwise pow(%x, 2)
  %38 = kix.elementwise pow(%x, 3)
  %39 = kix.elementwise pow(%x, -2)
  %40 = kix.elementwise pow(%drawn, -0.5)
  %41 = kix.elementwise pow(%x, 1.3)
  %42 = kix.elementwise pow(2, %x)
  %43 = kix.elementwise div(%x, 3)
  %44 = kix.elementwise div(%x, 0)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19,
      %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38,
      %39, %40, %41, %42, %43, %44
}

kix.problem @binary version 1 {
  %a = kix.input f32[3, 1] uniform(-4, 4)
  %drawn = kix.input f32[5] uniform(-2, 2)
  %edges = kix.literal(shape = 2, values = [0, nan])
  %b = kix.cat(%drawn, %edges)
  %1 = kix.elementwise add(%a, %b)
  %2 = kix.elementwise sub(%a, %b)
  %3 = kix.elementwise mul(%a, %b)
  %4 = kix.elementwise div(%a, %b)
  %5 = kix.elementwise pow(%a, %b)
  %6 = kix.elementwise atan2(%a, %b)
  %7 = kix.elementwise floor_div(%a, %b)
  %8 = kix.elementwise trunc_div(%a, %b)
  %9 = kix.elementwise remainder(%a, %b)
  %10 = kix.elementwise fmod(%a, %b)
  %11 = kix.elementwise maximum(%a, %b)
  %12 = kix.elementwise minimum(%a, %b)
  %13 = kix.elementwise leaky_relu(%a, %b)
  %14 = kix.elementwise eq(%a, %b)
  %15 = kix.elementwise ne(%a, %b)
  %16 = kix.elementwise lt(%a, %b)
  %17 = kix.elementwise le(%a, %b)
  %18 = kix.elementwise gt(%a, %b)
  %19 = kix.elementwise ge(%a, %b)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19
}

kix.problem @integers version 1 {
  %a = kix.input i64[5, 1] uniform(-9, 9)
  %b = kix.input i32[12] uniform(-3, 4)
  %1 = kix.elementwise add(%a, %b)
  %2 = kix.elementwise sub(%a, %b)
  %3 = kix.elementwise mul(%a, %b)
  %4 = kix.elementwise div(%a, %b)
  %5 = kix.elementwise pow(%a, %b)
  %6 = kix.elementwise floor_div(%a, %b)
  %7 = kix.elementwise trunc_div(%a, %b)
  %8 = kix.elementwise remainder(%a, %b)
  %9 = kix.elementwise fmod(%a, %b)
  %10 = kix.elementwise maximum(%a, %b)
  %11 = kix.elementwise lt(%a, %b)
  %12 = kix.elementwise and(%a, %b)
  %13 = kix.elementwise or(%a, %b)
  %14 = kix.elementwise xor(%a, %b)
  %15 = kix.elementwise not(%a)
  %16 = kix.elementwise abs(%a)
  %17 = kix.elementwise sign(%b)
  %18 = kix.elementwise round(%b)
  %19 = kix.elementwise mul(%b, 0.5)
  %20 = kix.elementwise pow(%a, 2)
  %21 = kix.elementwise sqrt(%b)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19,
      %20, %21
}

kix.problem @masks version 1 {
  %x = kix.input f32[4, 3] uniform(-1, 1)
  %p = kix.input bool[4, 1] uniform(0, 2)
  %q = kix.input bool[3] uniform(0, 2)
  %1 = kix.elementwise and(%p, %q)
  %2 = kix.elementwise xor(%p, %q)
  %3 = kix.elementwise add(%p, %q)
  %4 = kix.elementwise lt(%p, %q)
  %5 = kix.elementwise not(%p)
  %6 = kix.elementwise mul(%x, %q)
  %7 = kix.elementwise where(%p, %x, -inf)
  %8 = kix.elementwise where(%q, 1, 2)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8
}

kix.problem @conversions version 1 {
  %x = kix.input f32[7] uniform(-99, 99)
  %half = kix.input f16[7]
  %brain = kix.input bf16[7]
  %byte = kix.input u8[7] uniform(0, 256)
  %small = kix.input i8[7] uniform(-128, 128)
  %wide = kix.input f64[]
  %1 = kix.elementwise copy(%x, dtype = f16)
  %2 = kix.elementwise copy(%x, dtype = bf16)
  %3 = kix.elementwise copy(%x, dtype = f64)
  %4 = kix.elementwise copy(%x, dtype = i64)
  %5 = kix.elementwise copy(%x, dtype = i16)
  %6 = kix.elementwise copy(%x, dtype = bool)
  %7 = kix.elementwise add(%half, %brain)
  %8 = kix.elementwise mul(%half, %wide)
  %9 = kix.elementwise gelu(%brain)
  %10 = kix.elementwise div(%byte, 255)
  %11 = kix.elementwise add(%byte, %byte)
  %12 = kix.elementwise add(%byte, %small)
  %13 = kix.elementwise gt(%byte, 100)
  %14 = kix.elementwise exp(%wide)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14
}

// A tensor of rank 0, or a number, wraps to the other argument's narrow type.
kix.problem @wrapped_arguments version 1 {
  %byte = kix.input u8[9] uniform(0, 256)
  %small = kix.input i8[9] uniform(-128, 128)
  %negative = kix.input i64[] uniform(-20, -2)
  %large = kix.input i64[] uniform(130, 250)
  %1 = kix.elementwise fmod(%byte, %negative)
  %2 = kix.elementwise maximum(%small, %large)
  %3 = kix.elementwise lt(%byte, -100)
  kix.output %1, %2, %3
}
