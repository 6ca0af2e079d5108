// Finds the work that can ride along with each reduction, scan, sort and matmul.
//
// Such a node is an *anchor*, and opens a *site*: a group in the making. A later node is *at home*
// in a site if each of its elements follows from what one thread there already holds. Every other
// node floats: it is computed wherever it is read, or stored by a map of its own.
#pragma once

#include <optional>
#include <vector>

#include "ops/fuse/fuse.h"

namespace shapevm {

struct Site {
  struct Anchor {
    NodeId node;
    std::vector<ExprIds> reads;  // Where each of the family's operands is read.
  };

  Group group;  // So far only its expressions, and the sizes in its operation.
  std::vector<Anchor> anchors;
  int operand_count = 0;  // Over all nodes at home here.
};

struct Place {
  // The last site that the node depends on, or -1. Sites run in order.
  int site = -1;

  // If it is at home there, its coordinates in that site's variables.
  std::optional<ExprIds> home;
};

struct Placement {
  std::vector<Site> sites;
  std::vector<Place> places;  // One a node.
};

bool IsAnchor(const Node& node);

// Whether the node compares positions with something, as a causal mask or a filled length does. It
// floats, so that attention can tell from it which keys to skip.
bool ComparesPositions(const Region& region, const Node& node);

Placement PlaceNodes(const Region& region, const std::vector<Layout>& layouts);

}  // namespace shapevm
