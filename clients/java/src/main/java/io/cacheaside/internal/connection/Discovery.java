package io.cacheaside.internal.connection;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;

/** A way to find out which servers are the primaries. */
interface Discovery {
  /** The servers that the application named. */
  List<Address> seeds();

  /** How often to ask when nothing has failed, or null for never. */
  Duration period();

  /** Asks, and tells the topology. The future fails if nobody knew. */
  CompletableFuture<?> refresh(Topology topology);

  default boolean isCluster() {
    return false;
  }

  /** A server that is its own primary. */
  record Standalone(Address address) implements Discovery {
    @Override
    public List<Address> seeds() {
      return List.of(address);
    }

    @Override
    public Duration period() {
      return null;
    }

    @Override
    public CompletableFuture<?> refresh(Topology topology) {
      topology.setOwners(address);
      return CompletableFuture.completedFuture(null);
    }
  }

  /** Waits for no frozen server if another answers. If all fail, it has the last one's error. */
  static <T> CompletableFuture<T> firstSuccess(List<CompletableFuture<T>> attempts) {
    CompletableFuture<T> first = new CompletableFuture<>();
    AtomicInteger left = new AtomicInteger(attempts.size());
    for (CompletableFuture<T> attempt : attempts) {
      attempt.whenComplete(
          (value, error) -> {
            if (error == null) {
              first.complete(value);
            } else if (left.decrementAndGet() == 0) {
              first.completeExceptionally(error);
            }
          });
    }
    return first;
  }
}
