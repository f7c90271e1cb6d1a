package io.cacheaside.internal.near;

import java.util.Set;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

/**
 * Which serializers give every caller the same result. The application's own may decrypt or mask by
 * the caller's tenant, so what it has decoded for one must not go to another.
 */
public final class Serializers {
  // By name, because each version of Spring Data has its own, and Jackson may be missing.
  private static final Set<String> STOCK =
      Set.of(
          "StringRedisSerializer",
          "GenericToStringSerializer",
          "JdkSerializationRedisSerializer",
          "Jackson2JsonRedisSerializer",
          "JacksonJsonRedisSerializer",
          "GenericJackson2JsonRedisSerializer",
          "GenericJacksonJsonRedisSerializer");

  /** A serializer of ours that leaves the decoding to a pair of Spring's. */
  public interface Delegating {
    boolean isStock();
  }

  private Serializers() {}

  static boolean isStock(Object serializer) {
    return serializer instanceof Delegating ours
        ? ours.isStock()
        : isSprings(serializer) && STOCK.contains(serializer.getClass().getSimpleName());
  }

  /** A pair has no getter for its serializer. */
  public static boolean readsWithStock(SerializationPair<?> pair) {
    if (!isSprings(pair) || !isSprings(pair.getReader())) {
      return false;
    }
    DirectFieldAccessor reader = new DirectFieldAccessor(pair.getReader());
    return reader.isReadableProperty("serializer")
        && isStock(reader.getPropertyValue("serializer"));
  }

  private static boolean isSprings(Object object) {
    return object != null
        && RedisSerializer.class.getPackageName().equals(object.getClass().getPackageName());
  }
}
