package service;

import org.apache.ibatis.annotations.Mapper;
import org.apache.ibatis.annotations.Select;
import org.apache.ibatis.annotations.Update;

/** Products through MyBatis. */
@Mapper
public interface ProductMapper {
  @Select("select name from product where id = #{id}")
  String name(long id);

  @Update("update product set name = #{name} where id = #{id}")
  int rename(long id, String name);
}
