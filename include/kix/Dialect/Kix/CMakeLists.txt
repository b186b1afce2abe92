kix_tablegen(KixDialect.td
  "KixDialect.h.inc=-gen-dialect-decls -dialect=kix"
  "KixDialect.cpp.inc=-gen-dialect-defs -dialect=kix")

kix_tablegen(CoreOps.td
  "CoreOps.h.inc=-gen-op-decls" "CoreOps.cpp.inc=-gen-op-defs"
  "CoreEnums.h.inc=-gen-enum-decls" "CoreEnums.cpp.inc=-gen-enum-defs"
  "CoreInterfaces.h.inc=-gen-op-interface-decls" "CoreInterfaces.cpp.inc=-gen-op-interface-defs")

kix_tablegen(KixAttributes.td
  "KixAttributes.h.inc=-gen-attrdef-decls" "KixAttributes.cpp.inc=-gen-attrdef-defs"
  "KixTypes.h.inc=-gen-typedef-decls" "KixTypes.cpp.inc=-gen-typedef-defs")
kix_tablegen(ProblemOps.td "ProblemOps.h.inc=-gen-op-decls" "ProblemOps.cpp.inc=-gen-op-defs")
kix_tablegen(KixOps.td "KixOps.h.inc=-gen-op-decls" "KixOps.cpp.inc=-gen-op-defs")
kix_tablegen(GraphPasses.td "GraphPasses.h.inc=-gen-pass-decls -name Graph")
kix_tablegen(FrontendPasses.td "FrontendPasses.h.inc=-gen-pass-decls -name Frontend")
