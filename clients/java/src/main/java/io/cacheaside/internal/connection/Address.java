package io.cacheaside.internal.connection;

import java.util.Collection;
import java.util.List;
import org.springframework.data.redis.connection.RedisNode;

/** Where a server listens. A Unix socket has its path for a host, and no port. */
record Address(String host, int port) {
  static List<Address> of(Collection<RedisNode> nodes) {
    return nodes.stream().map(node -> new Address(node.getHost(), node.getPort())).toList();
  }

  /** An address that this server gave. It leaves out the host if that is the same as its own. */
  Address resolve(String otherHost, int otherPort) {
    return new Address(otherHost.isEmpty() ? host : otherHost, otherPort);
  }

  @Override
  public String toString() {
    return port == 0 ? host : host + ":" + port;
  }
}
