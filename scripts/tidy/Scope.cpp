// A clang-tidy plugin that keeps the checks to the project's own declarations. Without it, the
// first check to ask for a node's parent walks all of MLIR's headers, which takes 9 s of every
// file's 11.

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

namespace {

class ScopeConsumer : public clang::ASTConsumer {
public:
  bool HandleTopLevelDecl(clang::DeclGroupRef group) override {
    for (clang::Decl *declaration : group)
      if (!declaration->getASTContext().getSourceManager().isInSystemHeader(
              declaration->getLocation()))
        own.push_back(declaration);
    return true;
  }

  void HandleTranslationUnit(clang::ASTContext &context) override {
    context.setTraversalScope(own);
  }

private:
  std::vector<clang::Decl *> own;
};

class ScopeAction : public clang::PluginASTAction {
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance &,
                                                        llvm::StringRef) override {
    return std::make_unique<ScopeConsumer>();
  }
  bool ParseArgs(const clang::CompilerInstance &, const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const clang::FrontendPluginRegistry::Add<ScopeAction> registration("kix-scope", "");

} // namespace
