#pragma once

#include <memory>

namespace rdmad::resources {
class Manager;
}
namespace rdmad::endpoints {
class Endpoints;
}
namespace rdmad::directory {
class Directory;
class Subscription;
}  // namespace rdmad::directory

namespace rdmad::fabric {

// Takes part in the tests that any node starts, while the result lasts.
std::unique_ptr<directory::Subscription> ServeProbes(resources::Manager& manager,
                                                     endpoints::Endpoints& endpoints,
                                                     directory::Directory& directory);

}  // namespace rdmad::fabric
