package service;

import java.util.UUID;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

/** One-time codes, which live in the cache and nowhere else. */
@Service
public class Codes {
  @CachePut("codes")
  public String issue(long user) {
    return UUID.randomUUID().toString();
  }

  @Cacheable(cacheNames = "codes", unless = "#result == null")
  public String current(long user) {
    return null;
  }

  @CacheEvict("codes")
  public void revoke(long user) {}
}
