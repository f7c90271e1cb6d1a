package io.cacheaside.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.internal.near.Serializers;
import io.cacheaside.internal.runtime.Digests;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.serializer.RedisSerializer;

/** Makes keys and values just as Spring's own Redis cache does with the same configuration. */
final class Format implements RedisSerializer<Object>, Serializers.Delegating {
  /** Keeps these keys apart from the strings that a RedisCacheManager may have left. */
  static final String NAMESPACE = "cacheaside:";

  private static final int KEY_BYTES = 4096;

  private final Converter converter;
  private final boolean isStock;

  Format(String name, RedisCacheWriter unused, RedisCacheConfiguration config) {
    converter = new Converter(name, unused, config);
    isStock = Serializers.readsWithStock(config.getValueSerializationPair());
  }

  @Override
  public boolean isStock() {
    return isStock;
  }

  /** Made anew for each call, as it may name the current tenant. */
  String prefix() {
    RedisCacheConfiguration config = converter.getCacheConfiguration();
    return config.usePrefix() ? NAMESPACE + config.getKeyPrefixFor(converter.getName()) : NAMESPACE;
  }

  /** A key that is too long for the module, such as a list of ids, is replaced by its digest. */
  String key(Object key) {
    String prefix = prefix();
    String whole = prefix + converter.text(key);
    if (whole.length() <= KEY_BYTES / 3 || whole.getBytes(UTF_8).length <= KEY_BYTES) {
      return whole;
    }
    return prefix + "sha256:" + Digests.sha256(whole.getBytes(UTF_8));
  }

  @Override
  public byte[] serialize(Object value) {
    return converter.bytes(value);
  }

  @Override
  public Object deserialize(byte[] bytes) {
    return converter.value(bytes);
  }

  /** Spring's conversions are protected methods. None of them touches Redis. */
  private static final class Converter extends RedisCache {
    Converter(String name, RedisCacheWriter unused, RedisCacheConfiguration config) {
      super(name, unused, config);
    }

    String text(Object key) {
      return convertKey(key);
    }

    byte[] bytes(Object value) {
      return serializeCacheValue(value);
    }

    Object value(byte[] bytes) {
      return fromStoreValue(deserializeCacheValue(bytes));
    }
  }
}
