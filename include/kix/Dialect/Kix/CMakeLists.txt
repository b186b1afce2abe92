kix_tablegen(KixDialect.td
  "KixDialect.h.inc=-gen-dialect-decls -dialect=kix"
  "KixDialect.cpp.inc=-gen-dialect-defs -dialect=kix")

kix_tablegen(CoreOps.td
  "CoreOps.h.inc=-gen-op-decls" "CoreOps.cpp.inc=-gen-op-defs"
  "CoreEnums.h.inc=-gen-enum-decls" "CoreEnums.cpp.inc=-gen-enum-defs"
  "CoreInterfaces.h.inc=-gen-op-interface-decls" "CoreInterfaces.cpp.inc=-gen-op-interface-defs")
