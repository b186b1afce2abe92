kix.problem @cumsum version 1 axes(rows = 2048, columns = 16384) {
  %x = kix.input f32[rows, columns]
  %y = kix.cumulative sum(%x, axis = 1)
  kix.output %y
}
