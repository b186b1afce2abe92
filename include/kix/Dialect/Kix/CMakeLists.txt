kix_tablegen(KixDialect.td
  "KixDialect.h.inc=-gen-dialect-decls -dialect=kix"
  "KixDialect.cpp.inc=-gen-dialect-defs -dialect=kix")
