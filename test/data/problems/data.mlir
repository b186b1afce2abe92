// The ops of DataOps.td, with each of their arguments.

kix.problem @sources version 1 {
  %seed = kix.input i64[] uniform(0, 1000)
  %1 = kix.fill(shape = [2, 3], value = -inf)
  %2 = kix.fill(shape = [], value = 7, dtype = i64)
  %3 = kix.fill(shape = 3, value = 1, dtype = bool)
  %4 = kix.iota(length = 5, start = 9, step = -2)
  %5 = kix.iota(length = 5, start = 0.5, step = 0.25, dtype = bf16)
  %6 = kix.literal(shape = [2, 3], values = [1, 1, -2.5, 1e-3, nan, 6])
  %7 = kix.random uniform(%seed, shape = [3, 5])
  %8 = kix.random normal(%seed, shape = 9, stream = 2)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8
}

kix.problem @views version 1 {
  %x = kix.input f32[4, 1, 6, 5]
  %1 = kix.reshape(%x, shape = [3, -1, 1, 5])
  %2 = kix.reshape(%x, shape = [1, 2, 2, 30, 1])
  %3 = kix.permute(%x, order = [3, 0, -2, 1])
  %4 = kix.slice(%x, axis = -2, start = -5, end = 99, step = 2)
  %5 = kix.broadcast(%x, shape = [2, 4, 3, 6, 5])
  %6 = kix.unfold(%x, axis = 2, size = 3, step = 2)
  %corner = kix.slice(%x, axis = 0, start = 3)
  %row = kix.slice(%corner, axis = 2, end = 1)
  %one = kix.slice(%row, axis = 3, start = 4)
  %scalar = kix.reshape(%one, shape = [])
  %back = kix.reshape(%scalar, shape = [1, 1])
  kix.output %1, %2, %3, %4, %5, %6, %scalar, %back
}

kix.problem @copies version 1 {
  %x = kix.input f32[2, 3, 5]
  %y = kix.input f32[2, 1, 5]
  %none = kix.input f32[2, 0, 5]
  %1 = kix.cat(%x, %none, %y, %x, axis = 1)
  %2 = kix.pad constant(%x, before = [1, 0], after = [2, 3])
  %3 = kix.pad constant(%x, before = 2, after = 1, value = -inf)
  %4 = kix.pad constant(%none, before = [1, 0], after = 0, value = 3)
  %5 = kix.pad reflect(%x, before = [2, 1], after = [1, 4])
  %6 = kix.pad replicate(%x, before = [4, 0], after = [0, 2])
  %7 = kix.pad circular(%x, before = [3, 1], after = [1, 5])
  %8 = kix.flip(%x, axes = [-1, 0])
  %9 = kix.triangle lower(%x, diagonal = 1)
  %10 = kix.triangle upper(%x, diagonal = -1)
  %11 = kix.triangle upper(%x, diagonal = 9)
  kix.output %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11
}

kix.problem @indexing version 1 {
  %x = kix.input f16[4, 5, 3]
  %rows = kix.input i64[2, 3] uniform(-7, 7)
  %picks = kix.input i32[3, 7, 3] uniform(0, 5)
  %1 = kix.take(%x, %rows)
  %2 = kix.take(%x, %rows, axis = 1)
  %3 = kix.gather(%x, %picks, axis = 1)
  kix.output %1, %2, %3
}

kix.problem @resampling version 1 {
  %x = kix.input f32[1, 2, 3, 5]
  %1 = kix.interpolate nearest(%x, size = [6, 15])
  %2 = kix.interpolate nearest(%x, size = [7, 3])
  %3 = kix.interpolate nearest(%x, size = [5, 8], scales = [1.7, 1.7])
  %4 = kix.interpolate nearest_exact(%x, size = [2, 11])
  %5 = kix.interpolate linear(%x, size = [6, 4])
  %6 = kix.interpolate linear(%x, size = [1, 9], align_corners = true)
  %7 = kix.interpolate linear(%x, size = 8, scales = 1.7)
  kix.output %1, %2, %3, %4, %5, %6, %7
}
